"""Where verdicts are decided.

`faults_and_comparisons`, `timelines`, `slos` and `run` each open with their rule. `reasons` puts a ruling
on a fault or a comparison into words, and `rows` fills in the summary's rows.
"""
