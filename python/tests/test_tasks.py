import copy
import pathlib
import pickle
import threading

import pytest
from conftest import local_task

import sky
from sky import exceptions
from sky.utils import common_utils, dag_utils, yaml_utils


def test_resources_read_back_as_aloft_understands_them():
    r = sky.Resources(infra="k8s/team/prod", cpus=4, memory="16GB+", accelerators="H100:8", ports=[8080, "9000-9001"], disk_size="1TB")
    assert isinstance(r.cloud, sky.Kubernetes) and r.cloud.is_same_cloud(sky.K8s()) and str(r.cloud) == "Kubernetes"
    assert (r.region, r.cpus, r.memory, r.accelerators) == ("team/prod", "4", "16+", {"H100": 8})
    assert (r.ports, r.disk_size, r.use_spot, r.infra.to_str()) == (["8080", "9000-9001"], 1024, False, "kubernetes/team/prod")
    assert sky.Resources().cloud is None and sky.Resources().accelerators is None
    assert sky.Resources(accelerators="80GB+:2").accelerators == {"80GB+": 2}
    assert sky.Resources(sky.AWS(), "p5.48xlarge", image_id={None: "docker:x"}).extract_docker_image() == "x"
    assert sky.CLOUD_REGISTRY.from_str("k8s") == sky.Kubernetes()


def test_every_cloud_class_is_one_that_aloft_knows():
    for cloud in sky.CLOUD_REGISTRY.values():
        assert sky.Resources(cloud).cloud == cloud


def test_resources_are_values():
    r = sky.Resources(infra="aws/us-east-1", accelerators={"L4": 1}, labels={"a": "b"}, use_spot=True)
    r.labels["a"] = "changed"
    assert r.labels == {"a": "b"} and len({r, r.copy(), pickle.loads(pickle.dumps(r))}) == 1
    moved = r.copy(infra="gcp", accelerators=None)
    assert (moved.cloud, moved.region, moved.accelerators, moved.use_spot) == (sky.GCP(), None, None, True)
    with pytest.raises(AttributeError):
        r.cpus = 2


@pytest.mark.parametrize(
    "section",
    [
        {"infra": "ssh/rack", "accelerators": "nvidia:32GB+", "memory": "4x", "disk_tier": "best", "max_hourly_cost": 1e-05},
        {"cpus": 2, "labels": {"a": "1"}, "any_of": [{"infra": "aws/*/us-east-1a", "labels": {"b": "2"}}, {"infra": "gcp", "cpus": None}]},
        {"gpus": ["A100:2", "L4"], "autostop": {"idle_minutes": 5, "down": True}, "job_recovery": "FAILOVER"},
        {"accelerators": {"A100", "L4:0.5"}, "image_id": "docker:ubuntu:24.04", "ports": "80,443"},
        {"accelerators": "tpu-v4-8", "accelerator_args": {"runtime_version": "v2"}, "local_disk": "nvme:100+"},
    ],
)
def test_spelling_out_resources_keeps_their_meaning(section):
    task = sky.Task(resources=section)
    candidates = task.resources
    assert isinstance(candidates, list if "gpus" in section else set)
    assert sky.Task.from_yaml_config(task.to_yaml_config()).resources == candidates


def test_candidates_inherit():
    section = {"cpus": 2, "labels": {"a": "1"}, "ordered": [{"infra": "aws", "labels": {"b": "2"}}, {"infra": "gcp", "cpus": None}]}
    first, second = sky.Resources.from_yaml_config(section)
    assert (first.cpus, first.labels, second.cpus, second.labels) == ("2", {"a": "1", "b": "2"}, None, {"a": "1"})
    task = sky.Task(resources=[first, second]).set_resources_override({"use_spot": True})
    assert [(r["cloud"], r["use_spot"]) for r in task.get_resource_config()["ordered"]] == [("aws", True), ("gcp", True)]


def test_a_task_file_survives_python(tmp_path):
    path = tmp_path / "task.yaml"
    path.write_text(
        """
name: train
resources: {accelerators: "L4:1"}
envs: {VERSION: 1.10, FLAG: yes, DAY: 2026-01-02, MODE: 010}
secrets: {TOKEN: hunter2}
file_mounts:
  ~/code: src
  /data: {name: corpus, store: s3, mode: mount_cached, persistent: false, config: {mount_cached: {transfers: 4}}}
artifacts: [out]
config: {kubernetes: {provision_timeout: 5}}
run: python train.py
"""
    )
    task = sky.Task.from_yaml(path)
    assert task.envs == {"VERSION": "1.10", "FLAG": "yes", "DAY": "2026-01-02", "MODE": "010"}
    assert task.secrets["TOKEN"].get_secret_value() == "hunter2" and "hunter2" not in repr(task.secrets)
    assert task.file_mounts == {"~/code": "src"} and task.storage_mounts["/data"].mode is sky.StorageMode.MOUNT_CACHED
    task.set_resources(sky.Resources(_cluster_config_overrides={"kubernetes": {"default_image": "x"}}))
    document = task.to_yaml_config()
    assert document["config"] == {"kubernetes": {"provision_timeout": 5, "default_image": "x"}} and document["artifacts"] == ["out"]
    assert document["file_mounts"]["/data"]["config"] == {"mount_cached": {"transfers": 4}}
    assert yaml_utils.read_yaml_str(common_utils.dump_yaml_str(document)) == document == copy.deepcopy(task).to_yaml_config()


def test_text_that_looks_like_a_number_stays_as_written():
    task = sky.Task.from_yaml_str(
        """
name: 1.10
workdir: {url: "https://git.test/repo", ref: 0123456}
resources: {labels: &labels {release: 2.10, paid: no}, ordered: [{labels: {<<: *labels, 010: on}}, {cpus: 2}]}
file_mounts: {/data: 2026_01}
config: {kubernetes: {pod_config: {spec: {priority: 10, hostIPC: true}}}}
run: true
"""
    )
    document = task.to_yaml_config()
    assert (task.name, task.run, task.workdir["ref"], task.file_mounts) == ("1.10", "true", "0123456", {"/data": "2026_01"})
    assert [r.labels for r in task.resources] == [{"release": "2.10", "paid": "no", "010": "on"}, {"release": "2.10", "paid": "no"}]
    assert document["config"]["kubernetes"]["pod_config"]["spec"] == {"priority": 10, "hostIPC": True}


def test_a_quoted_false_does_not_keep_a_bucket():
    task = sky.Task.from_yaml_str('file_mounts: {/data: {name: scratch, store: s3, persistent: "false"}}')
    assert task.to_yaml_config()["file_mounts"]["/data"]["persistent"] == "false"


def test_a_variable_may_get_its_value_later():
    task = sky.Task.from_yaml_str("envs: {MODEL: null}\nresources: {infra: local}\nrun: echo $MODEL")
    with pytest.raises(ValueError, match="MODEL has no value"):
        sky.launch(task, dryrun=True)
    assert sky.get(sky.launch(task.update_envs([("MODEL", 7)]), dryrun=True)) == (None, None)
    assert sky.Task.from_yaml_config({"envs": {"A": None}}, env_overrides=[("A", "b")]).envs == {"A": "b"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sky.Resources(cpus="many"), "many"),
        (lambda: sky.Resources(infra="aws", region="us-east-1"), "cannot be combined with infra"),
        (lambda: sky.Resources(accelerators=["L4", "T4"]), "one kind of accelerator"),
        (lambda: sky.Task.from_yaml_str("run: a\nresurces: {}"), r"the task:2:1: unknown key .*resources"),
        (lambda: sky.Task.from_yaml_str("secrets: {A: hunter2"), "not valid YAML at line 1: [^2]*$"),
        (lambda: sky.Task.from_yaml_str("run: a\n---\nrun: b"), "several documents"),
        (lambda: sky.Task.from_yaml_str("- a"), "map"),
        (lambda: sky.Task.from_yaml_config({"num_nodes": 0}), "num_nodes"),
        (lambda: sky.Task(envs="A=b"), "envs must be"),
        (lambda: sky.launch(local_task("true", colour="red")), "unknown key"),
        (lambda: sky.launch(local_task("true", max_duration=object())), "not a object"),
        (lambda: sky.jobs.launch(local_task("true"), num_jobs=0), "num_jobs"),
        (lambda: sky.jobs.cancel(), "exactly one"),
        (lambda: sky.jobs.cancel(job_ids=[]), "exactly one"),
        (lambda: sky.serve.down([]), "either names or all"),
    ],
)
def test_bad_input_is_a_value_error_at_the_call(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: sky.Task(run=lambda rank, ips: ""), "a function"),
        (lambda: sky.Resources(_requires_fuse=True), "_requires_fuse"),
        (lambda: sky.Resources(gpus="H100"), "gpus of Resources; use accelerators"),
        (lambda: sky.launch(local_task(), clone_disk_from="x"), "clone_disk_from"),
        (lambda: sky.launch(local_task(), _need_confirmation=True), "_need_confirmation"),
        (lambda: sky.Storage("x", stores=[sky.StoreType.S3, sky.StoreType.GCS]), "several stores"),
        (lambda: sky.list_accelerators(), "sky.list_accelerators"),
        (lambda: sky.batch.Dataset, "sky.batch.Dataset"),
        (lambda: sky.launch(sky.Task(resources=sky.Resources(sky.Yotta()))), "yotta"),
        (lambda: sky.K8s.check_features_are_supported(sky.Resources(), {sky.clouds.CloudImplementationFeatures.STOP}), "not stopped"),
    ],
)
def test_what_aloft_lacks_is_refused_by_name(make, name):
    with pytest.raises(exceptions.NotSupportedError, match=name):
        make()


def test_a_cloud_that_can_stop_says_so():
    assert sky.AWS.check_features_are_supported(sky.Resources(), {sky.clouds.CloudImplementationFeatures.STOP}) is None


def test_a_dag_is_one_threads():
    with sky.Dag() as dag:
        last, first = sky.Task("last"), sky.Task("first")
        first >> last
        other = threading.Thread(target=sky.Task)
        other.start()
        other.join()
    assert dag.tasks == [last, first] and dag._in_order() == [first, last]
    with pytest.raises(ValueError, match="single task"):
        sky.launch(dag)
    dag.add(sky.Task("loose"))
    with pytest.raises(exceptions.NotSupportedError, match="one chain"):
        sky.jobs.launch(dag)
    group = dag_utils.load_dag_from_yaml_str("{name: g, execution: parallel, primary_tasks: [a]}\n---\nname: a\n---\nname: b")
    assert group.is_job_group() and group.primary_tasks == ["a"] and [task.name for task in group.tasks] == ["a", "b"]
    group.validate()


def test_storage_is_written_as_a_file_mount():
    storage = sky.Storage("data", source=pathlib.Path("here"), persistent=False, mode=sky.StorageMode.COPY)
    storage.add_store(sky.StoreType.GCS)
    task = sky.Task().set_storage_mounts({"/data": storage}).set_file_mounts({"/b": "s3://b"})
    expected = {"name": "data", "source": "here", "store": "gcs", "persistent": False, "mode": "COPY"}
    assert task.to_yaml_config()["file_mounts"] == {"/b": "s3://b", "/data": expected}
    assert sky.get(sky.storage_ls()) == []
    with pytest.raises(ValueError, match="no bucket"):
        sky.get(sky.storage_delete("data"))
