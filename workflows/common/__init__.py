"""What every workflow uses."""
