"""The manual's incident, from its real records to a run in the lab."""

from pathlib import Path

RECORDS = Path(__file__).resolve().parents[3] / "faults/incidents/bad-maintenance"


def test_the_shipped_incident_happens_again(tailfault, namespaces):
    assert tailfault("incident", "import", *sorted(RECORDS.iterdir()), "--out", "incident.yaml") == 0

    assert tailfault("run", "incident.yaml", "--out", tailfault.out) == 1

    coincided = {row["fault"] for row in tailfault.summary["attribution"] if row["verdict"] == "coincided"}
    assert coincided >= {"outage", "black-hole"}
