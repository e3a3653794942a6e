"""One reader for each kind of manifest. `muster.manifests.kinds` lists them."""
