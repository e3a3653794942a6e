# One server needs one partition of each task queue.
matching.numTaskqueueReadPartitions: [{value: 1}]
matching.numTaskqueueWritePartitions: [{value: 1}]
# Search attributes are usable as soon as `muster setup` has added them.
system.forceSearchAttributesCacheRefreshOnRead: [{value: true}]
