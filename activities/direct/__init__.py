"""Creates independent pods with their node set, which saves the write that binds each."""
