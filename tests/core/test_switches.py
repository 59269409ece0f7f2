"""The words for true and false are the same wherever a user can type one."""

import pytest

from prefect_sweep import Sweep
from prefect_sweep.contrib.pylhc import config as submitter_config
from prefect_sweep.core.spec.schema import spec_schema
from prefect_sweep.core.switches import read_switch
from prefect_sweep.core.values import computable

WORDS = {"true": True, "Yes": True, "ON": True, "False": False, "no": False, "off": False}
DIGITS = {"1": True, "0": False}


def sweep(**keys):
    return Sweep(command="x", **keys)


def backend(kind, **keys):
    return sweep(backend={"type": kind, **keys}).backend


# For each boolean key of the spec: what it becomes when it is set to a word.
KEYS = {
    "exclusive": lambda word: sweep(exclusive=word).exclusive,
    "reuse_build": lambda word: sweep(reuse_build=word).reuse_build,
    "scratch": lambda word: sweep(scratch=word).scratch,
    "regions": lambda word: sweep(regions=word).regions is not None,
    "link": lambda word: sweep(inputs={"path": "a", "link": word}).inputs[0].link,
    "template": lambda word: sweep(inputs={"path": "a", "template": word}).inputs[0].template,
    "log": lambda word: (
        sweep(parameters={"n": {"from": 1, "to": 9, "count": 3, "log": word}}).parameters["n"].log
    ),
    "stderr": lambda word: sweep(metrics={"m": {"regex": "x", "stderr": word}}).metrics["m"].stderr,
    "weak": lambda word: (
        sweep(parameters={"n": [1]}, scaling={"parameter": "n", "weak": word}).scales_weakly
    ),
    "count_all_jobs": lambda word: backend("slurm", count_all_jobs=word).count_all_jobs,
    "shared_filesystem": lambda word: backend("htcondor", shared_filesystem=word).shared_filesystem,
    "verify": lambda word: backend("ray", verify=word).verify,
}


def match_baseline(word):
    return sweep(parameters={"n": [1]}, baseline={"n": 1}, match_baseline=word).match_baseline


@pytest.mark.parametrize("key", KEYS)
def test_every_boolean_key_takes_the_same_words(key):
    assert {word: KEYS[key](word) for word in WORDS | DIGITS} == WORDS | DIGITS


def test_no_boolean_key_is_left_out_of_that_test():
    schema = spec_schema()
    boolean_keys = {
        key
        for section in (schema, *schema["$defs"].values())
        for key, part in section.get("properties", {}).items()
        if "{'type': 'boolean'}" in str(part) or part.get("type") == "boolean"
    }
    assert boolean_keys == {*KEYS, "match_baseline"}


@pytest.mark.parametrize("word", ["true", "Yes", "False", "no"])
def test_match_baseline_can_be_switched(word):
    rule = match_baseline(word)
    assert (rule.files if rule else None) == ([] if WORDS[word] else None)


@pytest.mark.parametrize("name", ["on", "OFF", "1", "0"])
def test_match_baseline_takes_the_other_words_as_names_of_files(name):
    assert match_baseline(name).files == [name]


def test_a_parameters_value_counts_as_its_word_in_a_condition():
    assert {word: bool(computable(word)) for word in WORDS} == WORDS


@pytest.mark.parametrize(("word", "meaning"), (WORDS | DIGITS | {"None": False}).items())
def test_a_job_submitter_config_takes_the_same_words(tmp_path, word, meaning):
    path = tmp_path / "config.ini"
    required = "[DEFAULT]\nmask=m\nworking_directory=w\nreplace_dict={'A': [1]}\n"
    path.write_text(f"{required}run_local={word}\n")
    assert submitter_config.read(path, None)[0].run_local is meaning


@pytest.mark.parametrize("item", ["", "maybe", "1", 0, None])
def test_anything_else_is_no_switch(item):
    assert read_switch(item) is None
