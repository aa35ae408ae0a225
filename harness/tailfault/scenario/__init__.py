"""From a scenario file to validated, frozen objects, and from those to the seeded plan."""
