"""The run as JUnit XML, for CI systems.

They show a skipped case as green, so whatever could not be decided is an error. A blamed fault fails nothing
by itself, and a passing case would say the opposite of its verdict, so attribution is printed, not cased.
"""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tailfault.analysis.model.summary import Summary
from tailfault.reports import rows
from tailfault.reports.comparison_rows import comparison_sections
from tailfault.reports.findings import Harm, findings
from tailfault.reports.pattern_rows import pair_rows
from tailfault.wording import printable


def junit_xml(summary: Summary) -> bytes:
    root = element("testsuites", name=f"tailfault {summary.run.name}")
    suite = element("testsuite", name=summary.run.name, time=f"{summary.run.duration_s:.3f}")
    root.append(suite)
    SubElement(suite, "properties").extend(_properties(summary))
    suite.append(_run_case(summary))
    harms = {
        (harm.row.result.workload, finding.fault): harm
        for finding in findings(summary)
        for harm in finding.harms
    }
    suite.extend(
        _slo_case(row, harms.get((row.result.objective.workload, row.result.condition)))
        for row in rows.slo_rows(summary)
    )
    SubElement(suite, "system-out").text = "\n".join(map(printable, _narrative(summary)))
    return finished(root, suite)


def finished(root: Element, suite: Element) -> bytes:
    """The document, with its counts filled in."""
    counts = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for counted in (root, suite):
        counted.attrib |= {name: str(len(suite.findall(f".//{tag}"))) for name, tag in counts.items()}
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _properties(summary: Summary) -> list[Element]:
    facts = [("verdict", summary.verdict), ("ending", summary.ending.how), ("seed", str(summary.run.seed))]
    facts += [(f"attribution.{row.workload}.{row.fault}", row.verdict) for row in summary.attribution]
    facts += [
        (f"comparison.{row.workload}.{row.after.condition}", row.verdict) for row in summary.comparisons
    ]
    return [element("property", name=name, value=value) for name, value in facts]


def _run_case(summary: Summary) -> Element:
    """Carries whatever is wrong with the run that no SLO's case shows."""
    case = element("testcase", classname="tailfault.run", name="the run is valid")
    shown_by_an_slo = any(slo.verdict == summary.verdict for slo in summary.slos)
    details = [*summary.warnings, *summary.ending.leftovers]
    if summary.verdict == "fail" and not shown_by_an_slo:
        case.append(problem_element("failure", "fail", summary.headline, details))
    elif summary.ending.leftovers:
        case.append(problem_element("error", "leftovers", "Clean-up is incomplete.", details))
    elif not summary.valid or (summary.verdict == "inconclusive" and not shown_by_an_slo):
        case.append(
            problem_element(
                "error", "inconclusive" if summary.valid else "invalid", summary.headline, details
            )
        )
    return case


def _slo_case(row: rows.SloRow, harm: Harm | None) -> Element:
    slo = row.result
    name = f"{row.measured} <= {row.limit} during {slo.condition}"
    case = element("testcase", classname=f"tailfault.slo.{slo.objective.workload}", name=name)
    finding = f"{row.measured}: {row.value}; limit: {row.limit}; samples: {slo.samples}"
    if slo.verdict == "pass":
        SubElement(case, "system-out").text = printable(finding)
    else:
        details = [slo.reason, *(_diagnosis(harm) if harm else [])]
        case.append(
            problem_element("failure" if slo.verdict == "fail" else "error", slo.verdict, finding, details)
        )
    return case


def _narrative(summary: Summary) -> list[str]:
    lines = [summary.headline]
    for row in rows.fault_rows(summary):
        figures = row.figures
        interval = f" ({figures.interval})" if figures.interval else ""
        lines.append(
            f"{row.result.fault} on {row.workload}: {row.verdict}; {figures.endpoint} from "
            f"{figures.control} to {figures.faulted}, {figures.effect}{interval}. {row.result.reason}"
        )
    for harm in (harm for finding in findings(summary) for harm in finding.harms):
        lines += _diagnosis(harm)
    lines += [row.sentence for section in comparison_sections(summary).values() for row in section]
    lines += [row.sentence for row in pair_rows(summary)]
    return [*lines, *summary.warnings, *summary.run.notes]


def _diagnosis(harm: Harm) -> list[str]:
    found = harm.diagnosis
    if found is None:
        return []
    return [
        f"Diagnosis of {found.fault} on {found.workload}: {harm.told(found.explanation)}",
        f"What to do: {harm.remedy}",
    ]


def problem_element(tag: str, kind: str, message: str, details: list[str]) -> Element:
    problem = element(tag, type=kind, message=message)
    problem.text = "\n".join(map(printable, details))
    return problem


def element(tag: str, **attributes: str) -> Element:
    return Element(tag, {name: printable(value) for name, value in attributes.items()})
