"""Where verdicts are decided.

`faults_and_comparisons`, `timelines`, `slos` and `run` each open with their rule. `reasons` and `slo_reasons`
put a ruling into words, and `rows` fills in the summary's rows.
"""
