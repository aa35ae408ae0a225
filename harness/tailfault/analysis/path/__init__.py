"""What the probes of `tailfault check` show, and how that stands against the budgets."""
