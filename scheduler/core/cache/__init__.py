"""What the scheduler keeps between passes."""
