"""From a file (`loading`) to frozen settings (`scenario`), and from those to the seeded `plan`."""
