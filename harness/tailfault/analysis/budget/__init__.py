"""Where an SLO breaks as one setting grows harsher: pure functions of what the rounds showed."""
