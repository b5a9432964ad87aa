"""The report as one HTML file, with no script and nothing to fetch. No I/O."""

import html

from heartbeatd.base.text import count, printable
from heartbeatd.evaluation.journal import Result
from heartbeatd.evaluation.report import Report, Table, summary, tables
from heartbeatd.evaluation.trial import CONTROL, TREATMENT, Judged, Judgement

_OUTCOMES = ("win", "loss", "tie", "unjudged")
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --line: #8885; --soft: #595f66; --win: #1a7f37; --loss: #c62828; --unjudged: #8a5a00 }
@media (prefers-color-scheme: dark) { :root { --soft: #a5adb6; --win: #56d364; --loss: #ff8a80; --unjudged: #e3b341 } }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 68rem; margin: auto; padding: 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; line-height: 1.3; margin: 0 0 1rem }
h3, h4 { font-size: 1rem; margin: 0 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem }
dd { margin: 0 }
dt, small, th, .soft { color: var(--soft); font-weight: normal }
.tables { display: flex; flex-wrap: wrap; gap: 1rem 3rem; align-items: start }
.tables div { max-width: 100%; overflow-x: auto }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .4rem; border-bottom: 1px solid var(--line); text-align: right }
tr > :first-child { text-align: left; padding-left: 0 }
label { display: inline-block; padding: .4rem .8rem .4rem 0 }
article { border-top: 1px solid var(--line); padding: 1rem 0 }
article p { margin: .4rem 0 }
.text { white-space: pre-wrap; max-height: 30rem; overflow-y: auto }
.pair { display: grid; grid-template-columns: 1fr 1fr; gap: .75rem; margin: .75rem 0 }
.pair section { border: 1px solid var(--line); border-radius: .4rem; padding: .6rem .8rem; min-width: 0 }
.win .treatment, .loss .control { border-color: var(--win); box-shadow: 0 0 0 1px var(--win) }
.win b { color: var(--win) } .loss b { color: var(--loss) } .unjudged b { color: var(--unjudged) }
body:has(#win:not(:checked)) .win, body:has(#loss:not(:checked)) .loss, body:has(#tie:not(:checked)) .tie,
body:has(#unjudged:not(:checked)) .unjudged { display: none }
@media (max-width: 40rem) { .pair { grid-template-columns: 1fr } table { font-size: .78rem } }
</style>"""


def page_of(report: Report) -> str:
    title = _text(f"Evaluation of {report.agent}")
    facts = [*summary(report), ("Judge", f"{report.judge}, seed {report.seed}")]
    parts = [
        f'{_HEAD}<title>{title}</title><p class="soft">{title}</p><h1>{_text(report.verdict)}</h1>',
        "<dl>" + "".join(f"<dt>{label}</dt><dd>{_text(value)}</dd>" for label, value in facts) + "</dl>",
        f'<div class="tables">{"".join(map(_table, tables(report)))}</div><h2>Cases</h2>',
        *(f'<label><input type="checkbox" id="{each}" checked> {each}</label>' for each in _OUTCOMES),
        *(_case(number, case, report.subject) for number, case in enumerate(report.cases, 1)),
    ]
    return "\n".join(parts) + "\n</html>\n"


def _text(value: object) -> str:
    return html.escape(printable(str(value)))


def _table(table: Table) -> str:
    header, rows = table
    lines = ["".join(f"<th>{_text(title)}</th>" for title in header)]
    lines += ["".join(f"<td>{_text(cell)}</td>" for cell in row) for row in rows]
    return "<div><table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def _case(number: int, case: Judged, subject: str) -> str:
    parts = [
        f'<article class="{case.outcome}">',
        f"<p><b>{number}. {case.outcome.capitalize()}</b> <small>{_text(', '.join(case.tags))}</small></p>",
        f'<h3 class="text" dir="auto">{_text(case.prompt)}</h3>',
        f'<p class="text soft">Expected: {_text(case.expect)}</p>' if case.expect else "",
        '<div class="pair">',
        _answer(TREATMENT, f"With {subject}", case.treatment),
        _answer(CONTROL, "Without", case.control),
        "</div>",
        f"<p>{_text(case.note)}</p>" if case.note else "",
        *(_judgement(each) for each in case.judgements if each.winner),
        "</article>",
    ]
    return "".join(parts)


def _answer(side: str, title: str, result: Result) -> str:
    text = f"The run failed: {result.failure}" if result.failure else result.text
    heading = f"<h4>{_text(title)} <small>{side}, {count(result.usage.tokens, 'token')}</small></h4>"
    return f'<section class="{side}">{heading}<p class="text" dir="auto">{_text(text)}</p></section>'


def _judgement(judgement: Judgement) -> str:
    choice = "called a tie" if judgement.winner == "tie" else f"chose the {judgement.winner}"
    return f'<p class="soft">With the {judgement.first} as A, the judge {choice}. {_text(judgement.reason)}</p>'
