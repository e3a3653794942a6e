"""Writes the devices that the core has chosen into ResourceClaims, and takes them back."""
