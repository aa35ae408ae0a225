"""One condition against another: the tests and their evidence. `verdicts` rules on what they show."""
