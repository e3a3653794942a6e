"""The HTTP routes, one router to a file. `orchestrator.api.app` lists them."""
