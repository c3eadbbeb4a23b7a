"""Turning an evaluation into a verdict: promoted, held for approval, or not promoted."""

from collections.abc import Sequence
from typing import NamedTuple

from trainway.evaluation.metrics import lead
from trainway.pipeline.gate.evidence import MAX_NAMED
from trainway.runs.results import Comparison, Evaluation, GateResult, headline
from trainway.spec.gate import Gate

MAX_LISTED = 30  # names of metrics
MAX_DOUBT = 700  # characters, since a tag's length is limited
ASKED_FOR = "The spec sets gate.approval."


class Verdict(NamedTuple):
    """Whether a version is promoted or held for approval, and why."""

    promoted: bool
    reason: str
    awaits_approval: bool = False
    doubts: tuple[str, ...] = ()  # for which it is held


class Judgement(NamedTuple):
    """How a model fares against the champion. With `doubts`, only a person can say that it wins."""

    wins: bool
    text: str
    doubts: Sequence[str] = ()


def judge(
    gate: Gate, evaluation: Evaluation, data_doubts: Sequence[str], name: str, version: int
) -> Verdict:
    """Decide on a registered version.

    One that misses a bound is not promoted. Otherwise any doubt about its score holds it for
    approval, and without one it must beat the champion.
    """
    result, champion = evaluation.gate, evaluation.champion
    doubts = [*data_doubts, *result.doubts]
    if result.score is None:
        outcome = _judge_without_score(gate, evaluation)
    elif result.missed:
        return Verdict(False, _join_sentences(f"Not promoted: {'; '.join(result.missed)}.", doubts))
    elif champion is None:
        outcome = Judgement(True, f"its {result.metric} is {result.score:.4f}.")
    else:
        outcome = _judge_further_sets(
            result, _judge_against_champion(gate, result, result.score, champion)
        )
    if not (outcome.wins or doubts):
        # They have decided nothing, but a slice that got worse is worth naming.
        notes = [doubt.partition(". ")[0] + "." for doubt in outcome.doubts]
        return Verdict(False, _join_sentences(f"Not promoted: {outcome.text}", notes))
    doubts += outcome.doubts
    if not (doubts or gate.approval):
        first = "" if champion else " as the first champion"
        return Verdict(True, f"Promoted{first}: {outcome.text}")
    reason = _join_sentences(f"Waiting for approval: {outcome.text}", doubts or [ASKED_FOR])
    reason += f" To approve it, run `trainway models approve {name} {version}`."
    asks_for_a_score = gate.has_bounds or gate.datasets or gate.metric != "auto"
    if result.score is None and result.passed and not asks_for_a_score:
        doubts = [*data_doubts, *result.doubts]  # That it has no score is then no surprise.
    return Verdict(False, reason, True, tuple(doubt[:MAX_DOUBT] for doubt in doubts[:MAX_NAMED]))


def _join_sentences(text: str, doubts: Sequence[str]) -> str:
    more = [f"The run has {len(doubts) - MAX_NAMED} more."] if len(doubts) > MAX_NAMED else []
    return " ".join([text, *(doubt[:MAX_DOUBT] for doubt in doubts[:MAX_NAMED]), *more])


def _judge_without_score(gate: Gate, evaluation: Evaluation) -> Judgement:
    """Judge a model that has no finite score in the gate's metric."""
    metric, champion = evaluation.gate.metric, evaluation.champion
    if metric in evaluation.metrics:
        return Judgement(True, f"its {metric} is not finite.", ["Nothing shows that it works."])
    text = f"it was never scored, since it reported no {metric}."
    if evaluation.metrics.get("samples") == 0:
        return Judgement(True, "it was never scored.", ["Nothing shows that it works."])
    if names := sorted(headline(evaluation.metrics)):
        more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
        listed = ", ".join(name[:60] for name in names[:MAX_LISTED])
        text += f" It reported {listed}{more}; gate.metric can name one of those."
    if gate.has_bounds:
        return Judgement(True, text, ["So nothing shows that it reaches gate.min or gate.require."])
    doubts = gate.doubt("unscored", "Nothing shows that it works.")
    if champion and not (doubts or champion.is_unscored):
        doubts = [f"The champion, version {champion.version}, has a score."]
    return Judgement(True, text, doubts)


def _judge_against_champion(
    gate: Gate, result: GateResult, score: float, champion: Comparison
) -> Judgement:
    """Judge a model against the champion, by its score, the paired test and each class's recall."""
    number, metric = champion.version, result.metric
    text = f"its {metric} is {score:.4f}"
    if champion.is_unscored:
        return Judgement(True, f"{text}, and version {number} was never scored.")
    if champion.score is None:
        return Judgement(True, f"{text}.", champion.doubts)
    if champion.own_score is not None:
        score = champion.own_score
        text += f". Without the {champion.left_out:,} samples that version {number} trained on, it is {score:.4f}"
    samples = "" if champion.samples_unknown else " on the same samples"
    text += f", against {champion.score:.4f} for version {number}{samples}; "
    text += f"{result.better} is better."
    if added := champion.classes_added:
        more = " …" if len(added) > MAX_NAMED else ""
        text += f" That version does not know {', '.join(added[:MAX_NAMED])}{more}."
    is_better = lead(metric, score, champion.score, result.better) > 0
    doubts = list(champion.doubts)
    if test := champion.test:
        p = "p < 0.001" if test.p < 0.001 else f"p = {test.p:.3f}"
        text += (
            f" The gain is {test.gain:+.4f} ({test.low:+.4f} to {test.high:+.4f}; {test.test}, {p})"
        )
        text += f", which shows {'an' if test.shown else 'no'} improvement at {100 * test.confidence:g}% confidence."
        errors = round((1 - champion.score) * test.samples)
        if is_better and test.test == "McNemar" and 0.5**errors > 1 - test.confidence:
            text += (
                f" No model could, since version {number} gets only {errors} of the "
                f"{test.samples:,} samples wrong. Hold out more, or set gate.confidence=null."
            )
        is_better = is_better and test.shown
    elif is_better and gate.confidence:
        advice = "Set gate.confidence=null to go by the scores alone."
        return Judgement(
            False, f"{text} But there are no results sample by sample to test that on. {advice}"
        )
    # This test is of the champion's gain, so it shows that the new version is worse.
    others = champion.known_classes
    if not is_better and added and not (others and others.shown):
        if others and others.gain <= 0 and lead(metric, score, champion.score, result.better) > 0:
            text += " But it has learned a new class, and is no worse on the others."
        else:
            doubts.append(
                "It knows a new class, and is not shown to be better or worse on the others. "
                "With gate.confidence=null, the scores alone decide."
            )
    elif not is_better and champion.may_have_seen:
        doubts.append(
            f"Version {number} may have trained on these samples, since its dataset is not in this "
            "home. Register that here."
        )
    elif not is_better:
        return Judgement(False, text, champion.doubts)
    for name, fall in champion.falls.items():
        if gate.class_margin is not None and fall > gate.class_margin + 1e-9:
            text += f" But the recall of {name} falls by {fall:.4f}, and gate.class_margin is {gate.class_margin:g}."
            return Judgement(False, text, champion.doubts)
    return Judgement(True, text, doubts)


def _judge_further_sets(result: GateResult, outcome: Judgement) -> Judgement:
    """Judge a model on `gate.datasets`, on each of which it must be no worse than the champion.

    A fall that the paired test cannot tell from chance holds the model for approval.
    """
    wins, text, doubts = outcome.wins, outcome.text, list(outcome.doubts)
    for one in result.datasets:
        if one.score is None:
            doubts.append(
                f"It has no {result.metric} on {one.dataset}, of gate.datasets, which needs samples "
                "that neither model has trained on."
            )
        elif one.champion is not None:
            scores = f"{result.metric} {one.score:.4f} against {one.champion:.4f}"
            if one.is_worse:
                wins, text = False, f"{text} On {one.dataset} it is worse, with {scores}."
            elif lead(result.metric, one.score, one.champion, result.better) < 0:
                doubts.append(
                    f"On {one.dataset} it is behind, with {scores}, though perhaps by chance. "
                    "Add samples to that, or take it out of gate.datasets."
                )
    return Judgement(wins, text, doubts)
