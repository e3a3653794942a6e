"""The Nexus service `muster`, through which other Temporal namespaces run jobs."""
