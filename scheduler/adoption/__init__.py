"""Pure rules for pods that other controllers create: terms, shapes, demand and status."""
