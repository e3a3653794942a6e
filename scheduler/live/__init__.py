"""The live scheduler: jobs as stored on PodGroups, the watch-fed view and the loop."""
