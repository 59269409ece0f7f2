"""Makes up bash around a placeholder, together with what it must print.

Each script comes twice: with `{{ x }}`, and with an expansion of the environment's `$V` that a
person quoted for that position. Bash's output for the second is the right output for the first.
"""

import os
import subprocess
from dataclasses import dataclass

PRELUDE = 'shopt -s extglob\nsay() { printf \'<%s>\' "$@"; }\nS="a.c/$V/abc-$V"; declare -A M\n'
# Each mark stands for the placeholder, and says how a person would write the value there.
MARKS = {
    "«words»": '"${W[@]}"',
    "«bare»": '"${V}"',
    "«double»": "${V}",
    "«single»": "'\"${V}\"'",
    "«escaped»": "'\"${V}\"$'",
}
WORDS = [
    "«words»",
    "--flag=«words».txt",
    "a#«words»",
    "«words»#a",
    "'a \"«single»'",
    '"it\'s «double»"',
    '$"a «double»"',
    "$'a\\'«escaped»\\t'",
    "$'$«escaped»'",
    '"$U«double»b"',
    '"$U\\\n«double»"',
    "a\\\n«words»",
    "\\'«words»",
    '"\\"«double»"',
    "{a,b}'«single»'",
    '{a,"«double»"}',
    "${U:-«words»}",
    "${U:-'«single»'}",
    '${U:-"«double»"}',
    "${U:- #}«words»",
    '"${U:-«double»}"',
    '"${U:-"«double»"}"',
    "\"${U:-'«double»'}\"",
    '"${U:-"Bob\'s"} «double»"',
    '"${U:-"${U:-"it\'s «double»"}"}"',
    '"${S:+"}"}«double»"',
    '"${S#*«bare»}"',
    '"${S%«bare»}"',
    '"${S%%"«double»"*}"',
    "\"${S#*'«single»'}\"",
    '"${S/«bare»/r}"',
    '"${S//«bare»/r}"',
    '"${S/abc/«bare»}"',
    '"${S/abc/"«double»"}"',
    "\"${S/abc/'«single»'}\"",
    "${S//«bare»/r}",
    '"${#S}${S: -1}$#«double»"',
    '"$((1 << 2))«double»"',
    '"$[1 << 2]«double»"',
    '"$(( $(say «words» | wc -c) + 16#f ))"',
    '"`say «words»`"',
    '"`say \\"«double»\\"`"',
    "\"`say '«single»' # it's`\"",
    '"`say \\`say «words» | wc -c\\``"',
    "@(none|#|'«single»')",
]
# `…` stands for one of the words.
COMMANDS = [
    "say …",
    "say … …",
    "((:); say '«single»')",
    "say … </dev/null",
    "say … # it's «bare»",
    'for w in …; do say "$w"; done',
    'a=(… # it\'s\n [7]=«bare»); say "${a[@]}"',
    'a=«bare»; say "$a"',
    'a=x«bare» b=1; say "$a"',
    'export a=«bare»; say "$a"',
    "declare a=«bare» b='«single»'; say \"$a$b\"",
    "a=«bare» printenv a",
    'M[k«bare»]=1; say "${!M[@]}" "${M[k«bare»]}"; M=()',
    "cat <<< «bare»",
    'cat <<<"it\'s «double»"',
    '[[ «bare» == "$V" ]]; say $?',
    "[[ «bare» ]]; say $?",
    "[[ -n «bare» && ( a < «bare» ) ]]; say $?",
    "[[ abc == «bare» ]]; say $?",
    "[[ $S == *@(«bare»|#) ]]; say $?",
    "[[ abc =~ ^«bare»$ ]]; say $?",
    "[[ $S =~ (#| |/)«bare»/ ]]; say $?",
    "[[ $S =~ \"«double»\"|'«single»' ]]; say $?",
    'case «bare» in "$V") say same;; *) say other;; esac',
    "case abc in «bare») say same;; *) say other;; esac",
    "case $V in (x|«bare») say same;; esac",
    'cat <<E\nit\'s "«double»" $(say …)\nE',
    "cat <<E\n«double»\nE",
    'cat <<E\n${U:-"«double»"} ${S/abc/«bare»} `say «words»`\nE',
    "cat <<E\na\\\nE\n'«double»\nE",
    "cat <<-E\n\t'«double»\n\tE",
    "cat <<A; cat <<'B'; say …\n'«double»\nA\n\"$(\nB",
    'cat <<E | cat - <(say …)\n"«double»\nE',
    "cat <<'E'\n«literal»\nE",
    "cat <<\\E\n$U' «literal» \\.\nE",
    'cat <<-"E F"\n\t«literal»\n\tE F',
]
# `…` stands for commands, which end in a line break.
BLOCKS = [
    'say "$(…)"',
    'r=$(…); say "$r"',
    'say "${U:-"$(…)"}"',
    'say "$(case a in a) …;; esac)"',
    'say "$(case a in b|esac) ;; (a) : ;& *) … esac)"',
    'say "$( ( …) )"',
    'say "$(# it\'s a )\n…)"',
    "cat <(…)",
    "cat <<OUTER#\n'$(…)\nOUTER#",
    "( …)",
    "{ …} 2>&1",
    "f() { …}; f",
    "function g { …}; g",
    "if (( 1 << 2 )); then …fi",
    "for ((i = 1; i < 1 << 1; i++)); do …done",
    "let 'i = 1 << 2'; …",
    'l="${U:-"Bob\'s run"}"\n…',
    ": `: # it's`; …",
    ": a\\\n#'\n'; …",
    ": $(:)#'\n'; …",
    ": case in \\) esac; …",
    ": <<<E\n…",
]
VALUES = [
    *["abc", "a.c", "7", "-1", "-n", "-O3", "a/b", "%c", "E", "done", "esac", "=b", "a=b", "1..3"],
    *["", "a  b", "a,b", "*", "a?c", "[a]bc", "@(abc)", "&", "\\&", "a\\", "\\\\", "#a", "~", "é"],
    *["it's", '"', "`say no`", "$(say no)", "${U:-no}", "}", ")", "E)", "a;b", "a|b", "]]", "!"],
    *["a\nb", "a\nE\nsay no", "\ta", "a\\\nb", "caf\udce9", "a[$(say no)]", "{a,b}", "+", "@"],
    *[(), ("-O3",), ("-O3", "-g"), ("a b", "*"), ("", "it's")],
]


@dataclass
class Case:
    marked: str
    value: str | tuple[str, ...]

    @property
    def template(self):
        text = self.marked.replace("«literal»", "{{ x }}")
        for mark in MARKS:
            text = text.replace(mark, "{{ x }}")
        return text

    @property
    def text(self):
        return self.value if isinstance(self.value, str) else " ".join(self.value)

    def expected(self, directory):
        # Nothing expands in a quoted here-document, so there the value is put in afterwards.
        script = self.marked.replace("«literal»", "LITERAL")
        for mark, expansion in MARKS.items():
            script = script.replace(mark, expansion)
        return self.run(script, directory).replace(b"LITERAL", os.fsencode(self.text))

    def run(self, script, directory):
        words = [self.value] if isinstance(self.value, str) else self.value
        done = subprocess.run(
            ["bash", "-c", f'W=("$@"); set --\n{PRELUDE}{script}', "bash", *words],
            env={"PATH": os.environ["PATH"], "V": self.text, "LC_ALL": "C.UTF-8"},
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        return done.stdout + (b"\nand an error" if done.stderr else b"")


def make_case(random):
    return Case(_commands(random, random.randint(0, 3)), random.choice(VALUES))


def _commands(random, depth):
    if depth:
        block = random.choice(BLOCKS).replace("#\n'$(", f"{depth}\n'$(")
        block = block.replace("OUTER#", f"OUTER{depth}")
        text = block.replace("…", _commands(random, depth - 1))
        text = text.rstrip("\n") + "\n"
        another = _commands(random, 0)
        return text + another if random.randint(0, 1) else text
    text = random.choice(COMMANDS + ["say …"] * len(COMMANDS))
    while "…" in text:
        text = text.replace("…", random.choice(WORDS), 1)
    return text + "\n"
