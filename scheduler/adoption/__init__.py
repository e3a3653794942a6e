"""Pure rules for pods that other controllers create: spec, shapes, demand and status."""
