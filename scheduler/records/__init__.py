"""The stored formats: what Muster keeps on PodGroups and pods."""
