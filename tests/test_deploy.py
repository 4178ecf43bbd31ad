"""The files in deploy/, against the schemas and the command line that would read them."""

import gzip
import json
import re
import shlex
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers.samples import embeddings
from ray.serve._private.build_app import build_app
from ray.serve.schema import ServeDeploySchema

import forte_ray
from forte_ray import InputError, Model
from forte_ray.cli.arguments import build_parser
from forte_ray.serving.backends import holds_gpu

PROJECT = Path(__file__).parents[1]


def manifest(name):
    return yaml.safe_load((PROJECT / f"deploy/{name}.yaml").read_text())


JOB, SERVICE, CRON = map(manifest, ["ray-job", "ray-service", "monitor-cronjob"])
CLUSTERS = [JOB["spec"]["rayClusterSpec"], SERVICE["spec"]["rayClusterConfig"]]
CRON_POD = CRON["spec"]["jobTemplate"]["spec"]["template"]


def strict(schema):
    """Kubernetes refuses unknown fields, which JSON Schema allows."""
    if not isinstance(schema, dict):
        return schema
    closed = (
        {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    )
    return closed | {key: strict(value) for key, value in schema.items()}


def kuberay_schema(data, plural):
    definition = yaml.load(
        gzip.decompress((data / f"kuberay/{plural}.yaml.gz").read_bytes()), yaml.CSafeLoader
    )
    (current,) = (entry for entry in definition["spec"]["versions"] if entry["name"] == "v1")
    return strict(current["schema"]["openAPIV3Schema"]["properties"]["spec"])


def test_manifests_fit_kuberays_schemas(real_data):
    jobs = kuberay_schema(real_data, "rayjobs")
    pod = jobs["properties"]["submitterPodTemplate"]
    pairs = [
        (jobs, JOB["spec"]),
        (kuberay_schema(real_data, "rayservices"), SERVICE["spec"]),
        (pod, CRON_POD),
    ]
    for schema, content in pairs:
        validator = jsonschema.Draft4Validator(schema)
        validator.validate(content)
        assert not validator.is_valid(content | {"misspelt": 1})


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_clusters_have_a_token_gpus_and_this_ray(cluster):
    assert (cluster["authOptions"]["mode"], cluster["rayVersion"]) == ("token", version("ray"))
    assert cluster["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["resources"]["limits"][
        "nvidia.com/gpu"
    ]
    head = cluster["headGroupSpec"]
    (hidden,) = head["template"]["spec"]["containers"][0]["env"]
    assert (head["rayStartParams"]["num-gpus"], *hidden.values()) == ("0", "NVIDIA_VISIBLE_DEVICES", "void")
    assert str(cluster).count("'value':") == 1  # secrets come by reference


def test_a_replica_whose_gpu_was_overridden_away_refuses_to_start(monkeypatch):
    monkeypatch.setattr("ray.get_gpu_ids", list)
    assert not holds_gpu(0, "gpus_per_actor")
    with pytest.raises(InputError, match=r"gpus_per_actor is 0\.5.*must repeat num_gpus"):
        holds_gpu(0.5, "gpus_per_actor")


@pytest.mark.parametrize("config", [manifest("serve"), yaml.safe_load(SERVICE["spec"]["serveConfigV2"])])
def test_serve_configs_build(config, tmp_path, monkeypatch):
    (app,) = ServeDeploySchema.model_validate(config).applications
    assert app.import_path == "forte_ray:application"
    Model.fit(embeddings(90)).save(tmp_path / "model")
    args = app.args | {"model": str(tmp_path / "model"), "log": str(tmp_path / "log")}
    monkeypatch.setenv("FORTE_RAY_TOKEN", "")
    with pytest.raises(InputError, match="open to anyone"):
        forte_ray.application(args)
    monkeypatch.setenv("FORTE_RAY_TOKEN", "for-tests")
    with pytest.raises(InputError, match="setting replica: there is none"):
        forte_ray.application(args | {"replica": 2})
    built = build_app(forte_ray.application(args), name=app.name)
    assert {override.name for override in app.deployments} <= {
        deployment.name for deployment in built.deployments
    }


def parsed(words):
    if words[0] == "python":
        script = PROJECT / words[1].removeprefix("/opt/forte-ray/")
        words = ["forte-ray", re.search(r'main\(\["(\w+)"', script.read_text())[1], *words[2:]]
    assert words[0].endswith("forte-ray")
    return build_parser().parse_args(words[1:])


def test_every_command_parses():
    assert parsed(shlex.split(JOB["spec"]["entrypoint"])).command == "score"
    (container,) = CRON_POD["spec"]["containers"]
    assert parsed(container["command"] + container["args"]).command == "monitor"
    assert CRON["spec"]["concurrencyPolicy"] == "Forbid"
    line = shlex.split((PROJECT / "deploy/crontab").read_text(), comments=True)
    assert (line[5:7], parsed(line[8:]).command) == (["flock", "-n"], "monitor")


def test_the_images_copy_what_is_there_and_drop_root():
    text = (PROJECT / "deploy/Dockerfile").read_text()
    sources = [name for line in re.findall(r"^COPY (.*) \S+$", text, re.M) for name in line.split()]
    sent = re.findall(r"^!(.*)", (PROJECT / ".dockerignore").read_text(), re.M)
    assert sorted(sources) == sorted(sent)
    assert all((PROJECT / name).exists() for name in sources)
    assert [stage.split()[-2:] for stage in text.split("FROM base")[1:]] == [["USER", "1000"]] * 2
    with pytest.raises(SystemExit, match="0"):
        parsed(json.loads(re.search(r"^CMD (.*)", text, re.M)[1]))
