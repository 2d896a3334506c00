"""The paper's claims, each with the checks that our recorded results must pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from asgm.study.experiments.setups import TITLES

Findings = Iterator[tuple[str, list[bool]]]  # Some of our figures in words, and their checks.
SIZE = 0.75  # An effect is of the paper's size from this share of it upwards.


@dataclass(frozen=True)
class Claim:
    """One claim. `judge` is given the results that `chapter` recorded."""

    where: str
    chapter: str
    paper: str
    checks: str
    judge: Callable[[dict[str, Any]], Findings]


CLAIMS: list[Claim] = []


def _claim(where: str, chapter: str, paper: str, checks: str) -> Callable[[Any], None]:
    return lambda judge: CLAIMS.append(Claim(where, chapter, paper, checks, judge))


@_claim(
    "Fig. 1",
    "01",
    "Two functions can predict alike and have unlike gradients",
    "Same classes; gradients over 10 times as far apart as outputs",
)
def _(results: Any) -> Findings:
    own = results["fig1"]
    text = f"Outputs {own['output']:.2f} apart, gradients {own['gradient']:.2f}"
    yield text, [own["same class"] == 1, own["gradient"] > 10 * own["output"]]


@_claim("Bound (8)", "01", "SHAP values differ by a variance of at most 4t²/M", "Never broken")
def _(results: Any) -> Findings:
    case, pairs = results["counterexample"], results["bounds"]
    text = f"A counterexample has {case['largest']:.2f} against a bound of {case['bound (8)']:.2f}"
    yield text, [case["largest"] <= case["bound (8)"] and not pairs["broken"]["bound (8)"]]


@_claim(
    "Bound (18)",
    "01",
    "That variance is below 2σ² + 4(M−1)t², so close predictions give close explanations",
    "Never broken; within 100 times the truth, as it must be to explain anything",
)
def _(results: Any) -> Findings:
    broken, slack = (results["bounds"][key]["bound (18)"] for key in ("broken", "median slack"))
    text = f"Broken by {broken} of {results['bounds']['pairs']} pairs"
    yield f"{text}; typically {slack:,.0f} times too large", [broken == 0, slack < 100]


@_claim(
    "§4.2, Fig. 2",
    "01",
    "A rectifier can work, because the sampled explanations identify the set",
    "It beats its input; it beats a network that sees no explanation",
)
def _(results: Any) -> Findings:
    gain = results["rectifier_argument"]["gain"]
    text = f"On a toy set, a gain of {gain['rectified']:.0f}"
    checks = [gain["rectified"] > gain[rival] for rival in ("sampled", "input only")]
    yield f"{text}, and {gain['input only']:.0f} from the input alone", checks


@_claim(
    "Table 1",
    "02",
    "SHAP is the most consistent of five methods in all rows but one",
    "SHAP is first, in each row",
)
def _(results: Any) -> Findings:
    for name, rows in results["table1"].items():
        first = [max(row, key=row.get) for row in rows.values()]
        winners = " or ".join(dict.fromkeys(first))
        yield f"{TITLES[name]}: {winners} first", [method == "SHAP" for method in first]


@_claim(
    "Table 2",
    "03",
    "The model that predicts most alike explains more alike in 67–70% of draws",
    "Above half with p < 0.05; size",
)
def _(results: Any) -> Findings:
    for name, own in results["table2"].items():
        size = own["share"] - 0.5 >= SIZE * (results["table2_paper"][name]["share"] - 0.5)
        yield f"{TITLES[name]}: {own['share']:.0%} (p = {own['p']:.3f})", [own["p"] < 0.05, size]


@_claim(
    "Table 3, Fig. 3",
    "04",
    "On Rashomon sets, SSIM, L2 and ESC all improve; L2 falls 2.6-, 2.7- and 11-fold",
    "Each clearly improves; size for L2",
)
def _(results: Any) -> Findings:
    for name, rows in results["table3"].items():
        ours, paper = (
            table["after"]["L2"] / table["before"]["L2"]
            for table in (rows["outsiders"], results["table3_paper"][name])
        )
        better = [v == "better" for v in results["table3_verdicts"][name]["outsiders"].values()]
        text = f"{TITLES[name]}: {sum(better)} of 3 improve, L2 {1 / ours:.1f}-fold"
        yield text, [*better, 1 - ours >= SIZE * (1 - paper)]


def _times(table: Any, paper: Callable[[str], float]) -> Findings:
    for name, own in table.items():
        text = f"{TITLES[name]}: {own['share']:.0%} ({own['training free']:.0%} without training)"
        yield text, [own["share"] < 1, 1 - own["share"] >= SIZE * (1 - paper(name))]


@_claim(
    "Table 4",
    "08",
    "1,000 explanations of a Rashomon set take 71–79% of the standard's time, fitting included",
    "Below 100%; size. Our times are scaled from samples",
)
def _(results: Any) -> Findings:
    return _times(results["table4"], lambda name: results["table4_paper"][name]["share"])


@_claim(
    "Fig. 4",
    "06",
    "By ROAD, a set's own mean is more faithful than the object mask and the Rashomon mean",
    "Clearly so, against each",
)
def _(results: Any) -> Findings:
    for name, rivals in results["fig4_shrink"].items():
        parts = ", ".join(f"{-own['mean']:+.0%} on the {rival}'s" for rival, own in rivals.items())
        yield f"{TITLES[name]}: area {parts}", [own["low"] > 0 for own in rivals.values()]


def _table5(results: Any, method: str) -> Findings:
    for name, rows in results["table5_factors"].items():
        own, paper = results["table5"][name][method], rows[method]["paper, if squared"]
        checks = [own["ratio"] + own["±"] < 1, 1 - own["ratio"] >= SIZE * (1 - 1 / paper)]
        yield f"{TITLES[name]}: {1 / own['ratio']:.2f}-fold", checks


@_claim(
    "Table 5",
    "05",
    "Conv-deconv cuts one model's L2 3.0-, 1.9-, 3.3- and 2.0-fold",
    "It clearly falls; size, reading the paper's distances as squared",
)
def _(results: Any) -> Findings:
    return _table5(results, "conv-deconv")


@_claim("Table 5", "05", "The linear rectifier cuts three models' L2 1.2- to 1.5-fold", "As above")
def _(results: Any) -> Findings:
    return _table5(results, "linear")


def _shrinks(table: Any, least: float, method: str = "conv-deconv 1") -> Findings:
    for name, rows in table.items():
        own = rows[method]
        yield f"{TITLES[name]}: {-own['mean']:+.1%}", [own["low"] > 0, own["mean"] >= SIZE * least]


@_claim(
    "Fig. 5",
    "06",
    "Conv-deconv shrinks the ROAD area by 7–21%",
    "With one sampled, it clearly shrinks; size, against 7%",
)
def _(results: Any) -> Findings:
    return _shrinks(results["fig5_shrink"], 0.07)


@_claim(
    "Fig. 5, abstract",
    "06",
    "Rectified explanations are more faithful than the mean rank",
    "The smaller ROAD area",
)
def _(results: Any) -> Findings:
    for name, rows in results["fig5"].items():
        ours, rank = (rows[method]["mean"] for method in ("conv-deconv 1", "mean rank"))
        yield f"{TITLES[name]}: {ours:.3f} against {rank:.3f}", [ours < rank]


@_claim(
    "Fig. 6",
    "06",
    "Conv-deconv shrinks the ROAR area by 2–31%",
    "With one sampled, it clearly shrinks; size, against 2%",
)
def _(results: Any) -> Findings:
    return _shrinks(results["fig6_shrink"], 0.02)


@_claim(
    "Table 6",
    "06",
    "Conv-deconv lowers max-sensitivity; with one sampled, by 13–29%",
    "With one sampled, it clearly falls; size, against 13%",
)
def _(results: Any) -> Findings:
    return _shrinks(results["table6_shrink"], 0.125)


@_claim(
    "Table 7",
    "06",
    "The standard explanation's max-sensitivity is 12–75% below one model's",
    "Clearly below; size, against 12%",
)
def _(results: Any) -> Findings:
    return _shrinks(results["table6_shrink"], 0.12, "standard")


@_claim(
    "Table 7",
    "08",
    "Fitting on 2,100 images and explaining 3,000 takes 52–83% of the standard's time",
    "Below 100%; size, against 83%. Our times are scaled from samples",
)
def _(results: Any) -> Findings:
    return _times(results["table7"], lambda name: results["table7_paper"]["highest"])


@_claim(
    "Table 8, Fig. 7",
    "07",
    "The variance head has R² of 82–94%, where three models' sample variance has 51–90%",
    "For each feature and summed: the head is the better; its R² is of the paper's size",
)
def _(results: Any) -> Findings:
    for name, rows in results["table8"].items():
        if "conv-deconv" in rows:
            head, sample = rows["conv-deconv"], rows["sample variance"]
            for view in ("per feature", "summed"):
                text = f"{TITLES[name]}, {view}: {head[view]:.0%} against {sample[view]:.0%}"
                yield text, [head[view] > sample[view], head[view] >= SIZE * head["paper"]]
