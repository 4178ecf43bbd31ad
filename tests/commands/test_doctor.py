"""`doctor`, on a real cluster."""

from unittest import mock

import numpy as np
import pytest

from forte_ray import diagnostics
from forte_ray.cli import main
from forte_ray.commands import doctor

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]


def test_the_doctor_tries_each_machine(capfd):
    assert main(["doctor"]) == 0
    said = capfd.readouterr().out
    assert all(f"{name:9}ok" in said for name in ("Product", "Encoder", "Search"))
    assert "(127.0.0.1)" in said and "All 1 machine(s) passed." in said


def test_the_doctor_fails_a_machine_whose_results_are_wrong(monkeypatch, capfd):
    def with_a_wrong_search(gpu):
        with mock.patch("forte_ray.index.hits.Points.distances", lambda *given: np.ones(len(given[2]))):
            return diagnostics.Checkup("", checks=[diagnostics._tried(diagnostics._search, gpu, [])])

    monkeypatch.setattr(doctor, "check_machine", with_a_wrong_search)
    assert main(["doctor"]) == 1
    assert "Search   FAILED" in capfd.readouterr().out


def test_the_doctors_advice():
    machines = [
        diagnostics.Checkup("", versions={"torch": own, "ray": "2"}) for own in ("2.13+cpu", "2.13", "2.14")
    ]
    versions, cpus = doctor._advice(machines, {"CPU": 8, "GPU": 2})
    assert "torch 2.13 and 2.14" in versions and "about 24 CPUs, and there are 8" in cpus
