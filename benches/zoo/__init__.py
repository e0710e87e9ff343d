"""Real networks, in the forms in which users bring them."""
