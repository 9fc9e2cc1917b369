"""Variants that must agree with each other within one run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from evaltide.core.past import KpiPast, Past
from evaltide.core.quantities import conversion
from evaltide.core.specs import ParitySpec
from evaltide.core.variants import Variant, variant_name
from evaltide.core.verdicts import Attribution, Result, Verdict


def parity_checks(variant: Variant) -> Iterator[tuple[str, str, str, ParitySpec]]:
    """(the result's name, the KPI, the variant to match, the rule)."""
    for rule in variant.spec.parity:
        other = variant_name(variant.task, variant.cell | rule.against)
        if other != variant.name:
            against = ",".join(f"{key}={value}" for key, value in sorted(rule.against.items()))
            for kpi in rule.kpis:
                yield f"{kpi} vs {against}", kpi, other, rule


def judge_parity(
    variant: Variant, results: Mapping[tuple[str, str | None], Result], past: Past, revision: str
) -> Iterator[Result]:
    """`results` are the run's, by variant and KPI. A gap counts in either direction."""
    for name, kpi, other, rule in parity_checks(variant):
        own, theirs = results.get((variant.name, kpi)), results.get((other, kpi))
        if own is None or own.value is None:
            continue  # its own crash or missing value is already a result
        result = Result(variant.name, name, Verdict.PASS, value=own.value, unit=own.unit, better=own.better)
        result = replace(result, limit=f"±{rule.tolerance}", trials=own.trials, trial_id=own.trial_id)
        factor = conversion(theirs.unit, own.unit) if theirs else None
        if theirs is None or theirs.value is None or factor is None:
            yield replace(result, verdict=Verdict.NOT_RUN, note=f"{other} has no value to match in this run")
            continue
        target = theirs.value * factor
        gap = abs(own.value - target)
        change = gap / abs(target) if target else None
        result = replace(result, baseline=target, ratio=change, baseline_trial_id=theirs.trial_id)
        if gap > rule.tolerance.margin(target, own.unit):
            earlier = past.kpis.get(name, KpiPast())
            result = replace(
                result,
                verdict=Verdict.REGRESSED,
                attribution=Attribution.UNDECIDED,
                note=f"it does not match {other}",
                last_good=earlier.last_good,
                first_bad=earlier.standing.first_bad if earlier.standing else revision,
            )
        yield result
