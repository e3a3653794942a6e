"""Small value types that the models are built from."""
