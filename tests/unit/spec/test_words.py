import os
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clusterconsole.spec import words
from clusterconsole.spec.environment import known_values, merge_env
from tests.unit.spec.seeded import made_of, seeded

VALUES = {"HOME": "/home/a b", "A": "x  'y' \"z\" * $(id) $B \\", "B": "-n", "EMPTY": ""}
ANYTHING = made_of("$A", "${B}", "${EMPTY:-", "$(id)", "`id`", *"a $'\"\\~/={}*#;!\n-é")
# What bash reads as we do. It differs on $$, $(...), globs, operators, and a ~ in quotes or after "--option=".
SHELL_WORD = st.lists(
    st.one_of(
        st.sampled_from(
            ["a", "-", "=", "a#", "é", "${A}", "$B.", "${EMPTY:-d}", "${B:-$A}", "\\ ", "\\$", "\\'", "\\\n"]
        ),
        made_of("a", "$A", *' "\\~#', max_size=3).map("'{}'".format),
        made_of("a", "${A}", "\\$A", '\\"', "\\\\", "\\a", "${EMPTY:-p q}", *" '#", max_size=3).map('"{}"'.format),
    ),
    min_size=1,
    max_size=4,
).map("".join) | st.sampled_from(["~", "~/x", "a~", "# note\n"])


def bash_arguments(source):
    """With no splitting and no globbing of values, as we promise."""
    script = f'IFS=; set -f; all=({source}\n); for one in "${{all[@]}}"; do printf "%s\\0" "$one"; done'
    env = {**VALUES, "PATH": os.environ["PATH"]}
    done = subprocess.run(["bash", "--norc", "-c", script], env=env, capture_output=True, text=True, check=True)
    return done.stdout.split("\0")[:-1]


def filled(text):
    return [words.expand(word, VALUES) for word in words.split(text)]


@settings(seeded, max_examples=60)
@given(st.lists(SHELL_WORD, min_size=3, max_size=8).map(" ".join))
def test_we_split_and_expand_as_bash_does(text):
    assert filled(text) == bash_arguments(text)


@settings(seeded, max_examples=40)
@given(st.lists(ANYTHING, min_size=4, max_size=8))
def test_a_value_reaches_bash_as_one_argument_and_is_never_run(texts):
    known = [word for word in map(words.from_value, texts) if all(it.name in VALUES for it in words.variables(word))]
    given_words = [*known, *map(words.literal, texts)]
    expected = [*(words.expand(word, VALUES) for word in known), *texts]
    assert bash_arguments(" ".join(map(words.to_bash, given_words))) == expected


@seeded
@given(st.lists(ANYTHING, max_size=3))
def test_quoted_text_stays_text(texts):
    assert filled(" ".join("'" + text.replace("'", "'\\''") + "'" for text in texts)) == texts


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("'${trainer.nnodes}' ${model.name} '$A'", ["${trainer.nnodes}", "${model.name}", "$A"]),
        ("$$A $(id) *.json a;b", ["$A", "$(id)", "*.json", "a;b"]),
        ("--data=~/x \"~/y\" '~/z' ~ann", ["--data=/home/a b/x", "/home/a b/y", "~/z", "~ann"]),
        ("$EMPTY ${UNSET}s $UNSET/", ["", "${UNSET}s", "$UNSET/"]),
        ("'“你好”'", ["“你好”"]),
    ],
)
def test_our_own_rules(text, arguments):
    assert filled(text) == arguments


@pytest.mark.parametrize("text", ["'open", "end\\", "--name “a b”", "–lr 1", "--lr\u30001"])
def test_what_cannot_be_split(text):
    with pytest.raises(ValueError, match=r"never closed|backslash|only looks like"):
        words.split(text)


def test_an_unset_name_ends_the_shell():
    with pytest.raises(subprocess.CalledProcessError) as raised:
        bash_arguments(words.to_bash("${TYPO}"))
    assert "TYPO: is not set" in raised.value.stderr


@settings(seeded, max_examples=40)
@given(
    st.dictionaries(st.sampled_from(["A", "B", "EMPTY"]), made_of("x", " ", "${A}", "${B}", "${EMPTY:-d}", max_size=3))
)
def test_one_layer_of_variables_means_what_it_would_in_bash(layer):
    def outcome(env):
        exports = "".join(f"export {name}={words.to_bash(word)}; " for name, word in env.items())
        return f'"$(eval {shlex.quote(exports)}; echo "$A|$B|$EMPTY")"'

    merged, as_written = bash_arguments(f"{outcome(merge_env(layer))} {outcome(layer)}")
    assert merged == as_written


def test_every_use_of_a_name_sees_its_last_value_except_its_own():
    job = {"SIZE": "7b", "OUT": "/runs/${SIZE}", "FLAGS": "-a"}
    merged = merge_env(job, {"FLAGS": "${FLAGS} -b"}, overrides={"SIZE": "${NEW}", "NEW": "1b"})
    assert known_values(merged) == {"NEW": "1b", "SIZE": "1b", "OUT": "/runs/1b", "FLAGS": "-a -b"}
