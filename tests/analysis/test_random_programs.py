"""Random programs, written out in every language, against an interpreter that builds no graph."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

import pytest

from peft_struct.analysis import LANGUAGES, analyze, parse

BRACES = {
    "function": "void f(int x) {",
    "set": "x = g();",
    "use": "g(x);",
    "if": "if (g()) {",
    "else": "} else {",
    "while": "while (g()) {",
    "do": "do {",
    "do end": "} while (g());",
    "switch": "switch (g()) {",
    "case": "case @:",
    "default": "default:",
    "break": "break;",
    "continue": "continue;",
    "return": "return;",
    "end": "}",
}
TRY = {"try": "try {", "catch": "} catch (E e) {", "finally": "} finally {", "throw": "throw g();"}
LABELS = {"label": "L@:", "break to": "break L@;", "continue to": "continue L@;"}
WORDS = {"set": "x = g()", "use": "g(x)", "break": "break", "return": "return", "throw": "raise g()"}
SYNTAX = {
    "c": BRACES,
    "c_sharp": BRACES | TRY,
    "java": BRACES | TRY | LABELS,
    "javascript": BRACES | TRY | LABELS | {"function": "function f(x) {", "catch": "} catch (e) {"},
    "php": BRACES | TRY | {"function": "function f($x) {", "set": "$x = g();", "use": "g($x);"}
    | {"catch": "} catch (E $e) {"},
    "go": {form: text for form, text in BRACES.items() if form not in ("do", "switch")} | LABELS
    | {"function": "func f(x int) {", "while": "for g() {", "throw": "panic(g())"},
    "python": WORDS | {"function": "def f(x):", "if": "if g():", "else": "else:", "while": "while g():"}
    | {"continue": "continue", "try": "try:", "catch": "except E as e:", "finally": "finally:", "end": ""},
    "ruby": WORDS | {"function": "def f(x)", "if": "if g()", "else": "else", "while": "while g()"}
    | {"do": "begin", "do end": "end while g()", "continue": "next", "end": "end"}
    | {"try": "begin", "catch": "rescue E", "finally": "ensure"},
    "cpp": BRACES | {"try": "try {", "catch": "} catch (E &e) {", "throw": "throw g();"},
    "rust": {form: text for form, text in BRACES.items() if form not in ("do", "switch")}
    | {"function": "fn f(mut x: u8) {", "if": "if let Some(y) = g() {", "while": "while g() {"}
    | {"use": 'println!("{x}");', "throw": "panic!();"}
    | {"label": "'l@:", "break to": "break 'l@;", "continue to": "continue 'l@;"},
}  # fmt: skip
SYNTAX["typescript"] = SYNTAX["javascript"] | {
    "function": "function f<T>(x: T): void {",
    "set": "(x as any) = g<T>();",
    "use": "g(x!);",
}


@dataclass
class Statement:
    form: str
    line: int
    bodies: dict = field(default_factory=dict)
    target: int | None = None
    """The line of the loop or switch that a jump is for."""


class Writer:
    def __init__(self, language, seed):
        self.syntax, self.random, self.lines = SYNTAX[language], random.Random(seed), []
        self.plain_continue = language != "php"
        self.write("function", 0)
        self.program = self.body(1, [])
        self.write("end", 0)

    def write(self, form, depth, number=0):
        self.lines.append("    " * depth + self.syntax[form].replace("@", str(number)))
        return len(self.lines)

    def body(self, depth, around):
        return [self.statement(depth, around) for _ in range(self.random.randint(1, 3) + 2 * (depth == 1))]

    def statement(self, depth, around):
        forms = ["set", "use"] * 4 + ["if", "while", "do", "switch", "try", "try"] * (depth < 5)
        forms += ["return", "throw"] * (depth > 2) + ["break", "continue", "break to", "continue to"] * bool(
            around
        )
        form = self.random.choice([form for form in forms if form in self.syntax])
        loops = [outer for outer in around if outer.form != "switch"]
        if form.startswith(("continue", "break to")) and not (
            loops and (self.plain_continue or around[-1] is loops[-1])
        ):
            form = "use"
        if form.startswith(("break", "continue")):
            target = (
                self.random.choice(loops)
                if form.endswith("to")
                else (around if form == "break" else loops)[-1]
            )
            return Statement(form.split()[0], self.write(form, depth, target.line), target=target.line)
        if form in ("while", "do") and "label" in self.syntax:
            self.write("label", depth, len(self.lines) + 2)
        statement = Statement(form, self.write(form, depth))
        clauses = {
            "if": self.random.choice([["if"], ["if", "else"]]),
            "try": self.random.choice([["try", "catch"], ["try", "finally"], ["try", "catch", "finally"]]),
            "switch": self.random.sample(["case 1", "case 2", "case 3", "default"], 3),
            "while": ["while"],
            "do": ["do"],
        }.get(form, [])
        if form == "try" and "finally" not in self.syntax:
            clauses = ["try", "catch"]
        for clause in clauses:
            if clause != form:
                self.write(clause.split()[0], depth, clause[-1])
            inside = [*around, statement] if form in ("while", "do", "switch") else around
            statement.bodies[clause] = self.body(depth + 1, inside)
        if clauses:
            self.write("do end" if form == "do" else "end", depth)
        return statement


class Interpreter:
    """Runs statements on the set of lines that may have last set `x`; gives that set for each way out."""

    def __init__(self):
        self.seen = defaultdict(set)

    def body(self, statements, state, out):
        for statement in statements:
            if state:
                state = self.statement(statement, state, out)
        return state

    def statement(self, statement, state, out):
        form, bodies = statement.form, statement.bodies
        if form in ("break", "continue", "return"):
            out[form, statement.target] |= state
            return set()
        out["raise"] |= state
        if form == "use":
            self.seen[statement.line] |= state
        if not bodies:
            return {"set": {statement.line}, "use": state, "throw": set()}[form]
        if form == "if":
            return self.body(bodies["if"], state, out) | self.body(bodies.get("else", []), state, out)
        if form == "try":
            return self.attempt(bodies, state, out)
        if form == "switch":
            ended = set()
            for body in bodies.values():
                ended = self.body(body, state | ended, out)
            ended = ended if "default" in bodies else ended | state
        else:
            ended = state if form == "while" else set()
            while True:
                again = self.body(bodies[form], state | ended, out) | out.pop(
                    ("continue", statement.line), set()
                )
                if again <= ended:
                    break
                ended = ended | again
            out["raise"] |= ended
        return ended | out.pop(("break", statement.line), set())

    def attempt(self, bodies, state, out):
        inner = defaultdict(set, {"raise": set(state)})
        ended = self.body(bodies["try"], state, inner)
        if "catch" in bodies:
            ended = ended | self.body(bodies["catch"], set(inner["raise"]), inner)
        for way, leaving in inner.items():
            leaving = self.body(bodies.get("finally", []), leaving, out)
            out[way] |= leaving
        return self.body(bodies.get("finally", []), ended, out)


@pytest.mark.parametrize("language", LANGUAGES)
def test_reaching_definitions_are_those_of_some_run(language):
    compared = 0
    for seed in range(200):
        writer, interpreter = Writer(language, seed), Interpreter()
        interpreter.body(writer.program, {1}, defaultdict(set))
        tree = parse("\n".join(writer.lines), language)
        assert not tree.partial
        found = defaultdict(set)
        for definition, use in analyze(tree).data_flow:
            found[tree.lines[use]].add(tree.lines[definition])
        for line, expected in interpreter.seen.items():
            assert found[line] == expected, f"seed {seed}, line {line}"
            compared += len(expected) > 1
    assert compared > 25
