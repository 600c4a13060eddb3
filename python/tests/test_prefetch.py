from warmstart.memory.system import free_memory
from warmstart.prefetching.choice import Folders


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def test_free_memory_is_the_least_that_the_machine_and_the_cgroups_have(tmp_path):
    write(tmp_path, {"proc/meminfo": "MemAvailable:  1000 kB\n", "proc/self/cgroup": "0::/pod/worker\n"})
    assert free_memory(str(tmp_path)) == 1024000
    for group, limit in [("pod", "9000"), ("pod/worker", "max")]:
        figures = {"memory.max": limit, "memory.current": "5000", "memory.stat": "anon 2000\ninactive_file 3000\n"}
        write(tmp_path / "sys/fs/cgroup" / group, figures)
    assert free_memory(str(tmp_path)) == 7000


def likely(paths, objects=None, mounts=("",), variant=None):
    plan = {"models": [{"subdir": each} for each in mounts], "files": [{"path": path, "size": 1} for path in paths]}
    return [file["path"] for file in Folders(plan, lambda file: objects[file["path"]]).likely_files(None, variant)]


def test_a_prefetch_takes_the_shards_that_the_index_names():
    index = "model.safetensors.index.json"
    paths = ["b.safetensors", "consolidated.safetensors", "a.safetensors", index, "original/x.pth", "original/p.json"]
    objects = {index: {"weight_map": {"x": "b.safetensors", "y": "a.safetensors"}}}
    assert likely(paths, objects) == [index, "a.safetensors", "b.safetensors"]


def test_a_prefetch_takes_a_pipelines_parts_in_the_variant_that_each_has():
    weights = ["unet/diffusion_pytorch_model.fp16.safetensors", "vae/diffusion_pytorch_model.bin"]
    others = ["all-in-one.safetensors", "unet/diffusion_pytorch_model.safetensors", "vae_2/model.safetensors"]
    objects = {"model_index.json": {"unet": ["diffusers", "U"], "vae": ["diffusers", "V"], "checker": [None, None]}}
    assert likely(["model_index.json", *weights, *others], objects, variant="fp16") == ["model_index.json", *weights]


def test_a_prefetch_leaves_a_library_and_a_choice_of_quantisations_alone():
    paths = ["llm/model.fp16.safetensors", "loras/a.safetensors", "loras/a.json"]
    assert likely(paths, mounts=["llm", "loras"]) == ["llm/model.fp16.safetensors"]
    assert (likely(["q4.gguf", "q8.gguf"]), likely(["q4.gguf"])) == ([], ["q4.gguf"])
