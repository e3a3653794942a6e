"""What a job does about nodes that fail its pods."""
