import csv
import io
import json

import pytest
from conftest import bash, call, cli

from guardrail import Guard, StepError
from guardrail.learning.labelled import read_labelled

POLICY = """
gates:
  team: {question: {type: choice, criteria: {billing: null, tech_support: null}}}
"""
CLEAN = 'state,label\nCafé “bill”,billing\n"It broke, twice;\nthen stopped",tech_support\n'
MEANT = [("Café “bill”", "billing"), ("It broke, twice;\nthen stopped", "tech_support")]


@pytest.fixture
def read(policy, project):
    def labelled(content, name="rows.csv", text=POLICY):
        (project / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labelled(project / name, Guard(policy(text)).policy)

    return labelled


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("g\n", "g\r\n").replace("l\n", "l\r\n"),
        CLEAN.replace(",label", ";label").replace(",billing", ";billing").replace('",', '";'),
        "sep=\t\n" + CLEAN.replace(",label", "\tlabel").replace(",billing", "\tbilling").replace('",', '"\t'),
        "Tickets for March,\n,\n" + CLEAN + ",\n\n",
        '"March" tickets\n' + CLEAN,
        CLEAN.replace("state,label", " Text , Label ,,").replace("billing", " Billing ").replace("h_s", "h s"),
        CLEAN.replace("state", "Customer's question"),
        CLEAN + "Not labelled yet,\n",
    ],
)
def test_a_spreadsheets_file_reads_like_a_clean_one(read, content):
    assert [(row.step.state, row.label) for row in read(content)] == MEANT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "Hello,biling\n", r"rows.csv:5: The label `biling`.*Did you mean `billing`"),
        (CLEAN + "Hello, again,billing\n", "rows.csv:5: It has 3 cells under 2 headings"),
        (CLEAN + '"Hello,billing\nBye,billing\n', "rows.csv:5: Not valid CSV"),
        (CLEAN + ",billing\n", "rows.csv:5: .*`state`"),
        ("Hello,billing\n", "No row of headings"),
        ("state,label,label\n", "Two columns are called `label`"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, content, cause):
    with pytest.raises(StepError, match=cause):
        read(content)


@pytest.mark.parametrize("text", ["naïve €5", "我的发票 😀"])
def test_utf_8_is_never_taken_for_another_encoding(read, text):
    assert read(f"text,label\n{text},billing\n")[0].step.state == text


def test_a_workbook_is_told_to_be_saved_as_csv(read):
    with pytest.raises(StepError, match="save the sheet as CSV"):
        read(b"PK\3\4", "rows.xlsx")


@pytest.mark.parametrize(
    ("question", "cells", "labels"),
    [
        ("{type: noul, instructions: Urgent}", ["TRUE", "no", "Yes", "0"], ["true", "false", "true", "false"]),
        ("{type: score, criteria: [low, high]}", ["1", "0.0", "High"], ["1", "0", "1"]),
    ],
)
def test_labels_as_people_type_them(read, question, cells, labels):
    rows = read(
        "state,label\n" + "".join(f"x,{cell}\n" for cell in cells), text=f"gates: {{g: {{question: {question}}}}}"
    )
    assert [row.label for row in rows] == labels


def test_a_column_of_commands_is_enough_for_risk(read):
    [row] = read("command;label\ngit push;publish\n")
    assert (row.step.gate, row.step.arguments, row.label) == ("risk", {"command": "git push"}, "publish")


def test_an_export_is_safe_in_a_spreadsheet_and_can_be_labelled_there(read):
    formula = '=HYPERLINK("https://example.com","é")'
    guard = Guard()
    guard.decide(bash(formula, agent="@risk", conversation="-2+3"))
    guard.decide(call("+x", {"to": "\tcmd"}))
    heading, *rows = csv.reader(io.StringIO(cli("log", "--csv").stdout.removeprefix("\ufeff")))
    assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))]
    rows[0][heading.index("label")] = "work"
    saved = io.StringIO()
    csv.writer(saved, delimiter=";").writerows([heading, *rows])
    [labelled] = read(saved.getvalue())
    assert (labelled.step.arguments["command"], labelled.step.agent, labelled.label) == (formula, "@risk", "work")


def test_json_lines_as_people_save_them(read):
    line = json.dumps({"state": "Hello", "label": "billing"})
    assert len(read(f"\ufeff\r\n{line}\r\n \r\n{line}", "rows.jsonl")) == 2


def test_a_label_that_was_changed_in_a_spreadsheet_is_a_persons(read, run):
    guard = Guard()
    for command in ("zorp", "zarp"):
        guard.log.update(guard.decide(bash(command)).id, label="read", labelled_by="judge")
    rows = read(run("log", "--csv").stdout.replace('"read","judge"', '"destroy","judge"', 1))
    assert [(row.label, row.by) for row in rows] == [("destroy", None), ("read", "judge")]


def test_rows_whose_content_was_not_stored_are_passed_over(read):
    step = {"gate": "result", "tool": "sync", "label": "ok"}
    rows = [step | {"result": None, "result_hash": "0f"}, step | {"result": "Synced."}]
    assert len(read("\n".join(map(json.dumps, rows)), "rows.jsonl")) == 1
