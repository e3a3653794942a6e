"""Tables and indexes of the nodes and of what runs on them."""
