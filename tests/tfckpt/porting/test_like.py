"""Templates, filled in every direction, loaded by the real library, and run."""

import tomllib
from collections import OrderedDict

import numpy as np
import pytest

import tfckpt
from support.ported_models import assert_close, run_and_save
from support.served import randomize

generator = np.random.default_rng(5)
IDS = generator.integers(0, 9, (2, 5))
IMAGE = generator.normal(size=(2, 6, 6, 3)).astype("float32")
ROWS = generator.normal(size=(2, 4)).astype("float32")
STEPS = generator.normal(size=(2, 5, 4)).astype("float32")

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated")


def text_in_keras(library):
    layers, ids = library.layers, library.Input([5], dtype="int32")
    x = layers.Embedding(9, 4)(ids)
    for _ in range(2):
        x = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)
    x = layers.LayerNormalization(epsilon=1e-5)(layers.MultiHeadAttention(2, 2)(x, x))
    bare = layers.Dense(4, use_bias=False)
    x = layers.GRU(4, return_sequences=True)(layers.TimeDistributed(bare)(x))
    return library.Model(ids, layers.Dense(4)(layers.Dense(4, "tanh")(x))), IDS


def text_in_torch(torch):
    nn = torch.nn

    class Text(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(9, 4)
            self.reader = nn.LSTM(4, 2, 2, bidirectional=True, batch_first=True)
            self.mixer, self.even = nn.MultiheadAttention(4, 2, batch_first=True), nn.LayerNorm(4)
            self.each, self.memory = nn.Linear(4, 4, False), nn.GRU(4, 4, batch_first=True)
            self.top = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))

        def forward(self, ids):
            x = self.reader(self.table(ids))[0]
            x = self.even(self.mixer(x, x, x)[0])
            return self.top(self.memory(self.each(x))[0])

    return Text(), lambda module: module(torch.tensor(IDS))


def image_in_keras(library):
    layers = library.layers
    steps = [library.Input(IMAGE.shape[1:])]
    for _ in range(2):
        steps += [layers.Conv2D(3, 2), layers.BatchNormalization(epsilon=1e-5), layers.ReLU()]
    steps += [layers.DepthwiseConv2D(2, depth_multiplier=2), layers.Conv2DTranspose(4, 2)]
    steps += [layers.SeparableConv2D(5, 3), layers.PReLU(shared_axes=[1, 2])]
    return library.Sequential([*steps, layers.GlobalAveragePooling2D(), layers.Dense(2)]), IMAGE


def image_in_torch(torch):
    nn = torch.nn
    steps = [m for _ in range(2) for m in (nn.Conv2d(3, 3, 2), nn.BatchNorm2d(3), nn.ReLU())]
    steps += [nn.Conv2d(3, 6, 2, groups=3), nn.ConvTranspose2d(6, 4, 2)]
    steps += [nn.Conv2d(4, 4, 3, groups=4, bias=False), nn.Conv2d(4, 5, 1), nn.PReLU(5)]
    module = nn.Sequential(*steps, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, 2))
    return module, lambda module: module(torch.tensor(IMAGE).movedim(-1, 1))


MODELS = {"text": (text_in_keras, text_in_torch), "image": (image_in_keras, image_in_torch)}
SAVINGS = ["tf_keras:ckpt", "tf_keras:model.h5", "keras:m.weights.h5", "keras:m.keras"]


def shuffled(torch, module):
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            low = 0.1 if "running_var" in name else -0.7
            tensor.copy_(torch.tensor(generator.uniform(low, 0.7, tensor.shape)))
    return module.eval()


def saved(request, build, saving, folder):
    library, name = saving.split(":")
    model, x = build(request.getfixturevalue(library))
    randomize(model.weights)
    folder.mkdir()
    (model.save if name in ("model.h5", "m.keras") else model.save_weights)(str(folder / name))
    return model, x, folder / name


def assert_rules_repeat(source, result, rules, **options):
    again = tfckpt.port(source, None, rules=rules, **options)
    expected = tfckpt.load(result, include=list(again)) if not isinstance(result, dict) else result
    assert again
    for name, value in again.items():
        np.testing.assert_array_equal(value, expected[name], err_msg=name)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", MODELS)
def test_keras_into_torch_and_back(request, torch, tmp_path, kind, saving):
    model, x, path = saved(request, MODELS[kind][0], saving, tmp_path / "old")
    module, call = MODELS[kind][1](torch)
    state = tfckpt.port(path, None, like=module.state_dict(), save_rules=tmp_path / "there.toml")
    module.load_state_dict(state)
    assert_close(call(module.eval()), model(x))
    assert_rules_repeat(path, state, tmp_path / "there.toml")

    torch.save(shuffled(torch, module).state_dict(), source := tmp_path / "source.pt")
    result, rules = tmp_path / "new" / path.name, tmp_path / "back.toml"
    tfckpt.port(source, result, like=path, save_rules=rules)
    model.load_weights(str(result))
    assert_close(call(module), model(x))
    assert_rules_repeat(source, result, rules)


@pytest.mark.parametrize(
    ("old", "new"),
    [(SAVINGS[1], SAVINGS[2]), (SAVINGS[2], SAVINGS[0]), (SAVINGS[0], SAVINGS[1])],
)
@pytest.mark.parametrize("kind", MODELS)
def test_keras_into_keras(request, tmp_path, kind, old, new):
    source, x, path = saved(request, MODELS[kind][0], old, tmp_path / "old")
    model, _, template = saved(request, MODELS[kind][0], new, tmp_path / "new")
    model.load_weights(tfckpt.port(path, tmp_path / template.name, like=template).path)
    assert_close(np.asarray(model(x)), source(x))


def old_network(tf):
    from tf_keras.src.layers.rnn import legacy_cells

    new, x = tf.compat.v1.get_variable, tf.compat.v1.placeholder_with_default(STEPS, (None, 5, 4))
    cells = (legacy_cells.BasicLSTMCell(3) for _ in range(2))
    x = tf.compat.v1.nn.static_bidirectional_rnn(*cells, tf.unstack(x, axis=1), dtype="float32")[0]
    x = tf.stack(x, 1)
    for scope in ("zeta", "alpha"):
        x = tf.tanh(x @ new(f"{scope}/kernel", [6, 6]) + new(f"{scope}/bias", [6]))
    return x


def test_an_old_checkpoint_goes_into_a_tf2_model_and_back(tf, tf_keras, tmp_path):
    expected = run_and_save(tf, tmp_path / "old", lambda: old_network(tf), meta=True)
    layers = tf_keras.layers
    steps = [layers.Bidirectional(layers.LSTM(3, return_sequences=True))]
    steps += [layers.Dense(6, "tanh"), layers.Dense(6, "tanh")]
    model = tf_keras.Sequential([tf_keras.Input([5, 4]), *steps])
    checkpoint = tf.train.Checkpoint(model=model, step=tf.Variable(7))
    template = checkpoint.write(tmp_path / "template")

    report = tfckpt.port(tmp_path / "old", tmp_path / "new", like=template)
    checkpoint.read(report.path).assert_consumed()
    assert_close(np.asarray(model(STEPS)), expected)
    assert "Only their order" in " ".join(report.notes)

    tfckpt.port(report.path, tmp_path / "back", like=tmp_path / "old")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        output = old_network(tf)
        tf.compat.v1.train.Saver().restore(session, str(tmp_path / "back"))
        assert_close(session.run(output), expected)


def test_a_flatten_in_the_templates_graph_is_followed(tf, torch, tmp_path):
    def build():
        new, x = (
            tf.compat.v1.get_variable,
            tf.compat.v1.placeholder_with_default(IMAGE, IMAGE.shape),
        )
        maps = tf.nn.conv2d(x, new("W1", [4, 4, 3, 2]), 1, "VALID") + new("b1", [2])
        return tf.identity(tf.reshape(maps, [-1, 18]) @ new("W2", [18, 2]) + new("b2", [2]), "y")

    run_and_save(tf, tmp_path / "template", build, meta=True)
    nn = torch.nn
    module = nn.Sequential(nn.Conv2d(3, 2, 4), nn.Flatten(), nn.Linear(18, 2))
    tfckpt.port(module.state_dict(), tmp_path / "new" / "m", like=tmp_path / "template")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = tf.compat.v1.train.import_meta_graph(str(tmp_path / "new" / "m.meta"))
        saver.restore(session, str(tmp_path / "new" / "m"))
        assert_close(module(torch.tensor(IMAGE).movedim(-1, 1)), session.run("y:0"))


def test_a_flatten_in_a_keras_config_is_followed(keras, torch, tmp_path):
    layers, nn = keras.layers, torch.nn
    steps = [layers.Conv2D(2, 3), layers.MaxPool2D(), layers.Flatten(), layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input(IMAGE.shape[1:]), *steps, layers.Dense(2)])
    model.save(tmp_path / "m.keras")
    module = nn.Sequential(nn.Conv2d(3, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 2))
    module.load_state_dict(tfckpt.port(tmp_path / "m.keras", None, like=module.state_dict()))
    assert_close(module(torch.tensor(IMAGE).movedim(-1, 1)), model(IMAGE))


def dense_layers(*names, shape=(4, 4), kernel="kernel"):
    return {
        f"{name}/{role}": generator.normal(size=size).astype("float32")
        for name in names
        for role, size in ((kernel, shape), ("bias", shape[1:]))
    }


def linears(torch, *names, shape=(4, 4)):
    return torch.nn.Sequential(OrderedDict((name, torch.nn.Linear(*shape)) for name in names))


def test_the_result_has_the_templates_dtypes_and_partitions(tf, tmp_path):
    source = dense_layers("fc", shape=(6, 2))
    values = {name: x.astype("float64") for name, x in dense_layers("out", shape=(6, 2)).items()}
    tfckpt.save(tmp_path / "t", values | {"global_step": 3}, partitions={"out/kernel": 3})
    report = tfckpt.port(source, tmp_path / "new", like=tmp_path / "t")
    stored = tf.train.load_checkpoint(report.path)
    expected = source["fc/kernel"].astype("float64")
    np.testing.assert_array_equal(stored.get_tensor("out/kernel"), expected, strict=True)
    assert len(tfckpt.load_checkpoint(report.path)["out/kernel"].slices) == 3
    assert (stored.get_tensor("global_step"), report["out/kernel"].dtype) == (3, "float64")


@pytest.mark.parametrize(
    ("ours", "theirs", "order"),
    [
        (("dense", "dense_1", "dense_10"), ("fc1", "fc2", "fc3"), (0, 1, 2)),
        (("net/encoder", "net/decoder"), ("dec", "enc"), (1, 0)),
        (("b/query", "b/key", "b/value"), ("k_proj", "v_proj", "q_proj"), (2, 0, 1)),
        (("fc1", "fc2"), ("fc0", "fc1"), (0, 1)),
    ],
)
def test_names_and_numbers_pair_equal_layers(torch, ours, theirs, order):
    source = dense_layers(*ours)
    state = tfckpt.port(source, None, like=linears(torch, *theirs).state_dict())
    for name, place in zip(ours, order, strict=True):
        np.testing.assert_array_equal(state[f"{theirs[place]}.weight"].T, source[f"{name}/kernel"])


def test_neighbours_pair_equal_layers():
    source = dense_layers("b/x", shape=(2, 3)) | dense_layers("a/x", shape=(3, 2))
    template = dense_layers("p/y", shape=(2, 3)) | dense_layers("r/y", shape=(3, 2))
    source, template = source | dense_layers("a/z", "b/z"), template | dense_layers("p/u", "r/u")
    assert tfckpt.port(source, None, like=template).report["p/u/bias"].sources == ("b/z/bias",)


def suggested_rules(error, path):
    path.write_text(str(error.value).partition("\n\n")[2])
    return path


def test_equal_candidates_are_refused_and_the_shown_rules_work(torch, tmp_path):
    source, template = dense_layers("left", "right"), linears(torch, "one", "two").state_dict()
    with pytest.raises(tfckpt.UnsupportedError, match="fits each of 'one', 'two'") as error:
        tfckpt.port(source, tmp_path / "out.pt", like=template)
    assert not list(tmp_path.iterdir())
    rules = suggested_rules(error, tmp_path / "pairs.toml")
    assert_close(
        tfckpt.port(source, None, like=template, rules=rules)["two.bias"], source["right/bias"]
    )

    # One rule is enough: the bias follows its kernel, and the other layer is then alone.
    rules.write_text("[[rule]]\nmatch = 'left/kernel'\nrename = 'two.weight'\ntranspose = true")
    assert_close(
        tfckpt.port(source, None, like=template, rules=rules)["two.bias"], source["left/bias"]
    )


@pytest.mark.parametrize("saving", ["graph", "config"])
def test_layers_side_by_side_have_no_order(tf, tf_keras, torch, tmp_path, saving):
    def build():
        new, x = tf.compat.v1.get_variable, tf.compat.v1.placeholder_with_default(ROWS, (None, 4))
        return [x @ new(f"{n}/kernel", [4, 4]) + new(f"{n}/bias", [4]) for n in ("mean", "spread")]

    if saving == "graph":
        run_and_save(tf, source := tmp_path / "m", build, meta=True)
    else:
        x = tf_keras.Input([4])
        ends = [tf_keras.layers.Dense(4, name=name)(x) for name in ("mean", "spread")]
        tf_keras.Model(x, ends).save(source := tmp_path / "m.h5")
    with pytest.raises(tfckpt.UnsupportedError, match="fits each of"):
        tfckpt.port(source, None, like=linears(torch, "sigma", "mu").state_dict())


@pytest.mark.parametrize("is_layer", [True, False])
def test_a_square_matrix_is_never_guessed(torch, tmp_path, is_layer):
    source, template = dense_layers("fc", kernel="W"), linears(torch, "fc").state_dict()
    if not is_layer:
        source, template = dense_layers("fc"), {"mix": torch.eye(4), "fc.bias": torch.ones(4)}
        template |= {"norm.weight": torch.ones(3)}
        source |= {"norm/scale": np.ones(3, "float32")}
    with pytest.raises(tfckpt.UnsupportedError, match="square") as error:
        tfckpt.port(source, None, like=template)
    rules = suggested_rules(error, tmp_path / "pairs.toml")
    assert tfckpt.port(source, None, like=template, rules=rules).keys() == template.keys()


@pytest.mark.parametrize("classes", [2, 4])
def test_a_warm_start_keeps_the_new_head(torch, cli, tmp_path, classes):
    source = dense_layers("dense", "dense_1", "dense_2")
    tfckpt.save(tmp_path / "old", source)
    module = linears(torch, "first", "second")
    module.head = torch.nn.Linear(4, classes)
    torch.save(module.state_dict(), tmp_path / "like.pt")
    words = "port", tmp_path / "old", tmp_path / "new.pt", "--like", tmp_path / "like.pt"
    if classes == 2:
        assert "--keep" in cli(*words).stderr
        words += "--exclude", "dense_2/*"
    result = cli(*words, "--keep", "head.*")
    assert result.exit_code == 0, result.stderr
    state = torch.load(tmp_path / "new.pt")
    assert torch.equal(state["head.weight"], module.head.weight)
    assert_close(state["second.weight"].T, source["dense_1/kernel"])


def test_an_old_head_of_another_size_is_dropped_and_told(torch):
    source = dense_layers("body") | dense_layers("logits", shape=(4, 7))
    module = linears(torch, "trunk")
    module.head = torch.nn.Linear(4, 2)
    report = tfckpt.port(source, None, like=module.state_dict(), keep="head.*").report
    assert report.dropped.keys() == {"logits/kernel", "logits/bias"}


def test_tied_weights_and_constant_buffers(torch, tmp_path):
    module = torch.nn.ModuleDict({"words": torch.nn.Embedding(9, 4)})
    module.out = torch.nn.Linear(4, 9, bias=False)
    module.out.weight = module.words.weight
    module.register_buffer("positions", torch.arange(3))
    table = generator.normal(size=(9, 4)).astype("float32")
    torch.save(module.state_dict(), tmp_path / "like.pt")
    for template in (module.state_dict(), tmp_path / "like.pt"):
        state = tfckpt.port({"embedding/embeddings": table}, None, like=template)
        assert_close(state["out.weight"], table)
        assert state["positions"].tolist() == [0, 1, 2]


def test_a_safetensors_template_has_only_its_names_for_an_order(torch, safetensors, tmp_path):
    from safetensors.torch import load_file, save_file

    source, like = dense_layers("dense", "dense_1"), tmp_path / "like.safetensors"
    save_file(linears(torch, "up", "down").state_dict(), like)
    with pytest.raises(tfckpt.UnsupportedError, match="fits each of"):
        tfckpt.port(source, None, like=like)
    save_file(linears(torch, "2", "10").to(torch.bfloat16).state_dict(), like)
    state = load_file(tfckpt.port(source, tmp_path / "new.safetensors", like=like).path)
    assert torch.equal(state["10.bias"], torch.tensor(source["dense_1/bias"]).bfloat16())


def test_rules_are_saved_in_a_dry_run_and_for_any_target(cli, samples, tmp_path):
    words = "port", samples / "v2", tmp_path / "m.npz", "--to", "torch", "--dry-run"
    assert cli(*words, "--save-rules", tmp_path / "r.toml").exit_code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["r.toml"]
    rule = {"match": "hidden/kernel", "rename": "hidden.weight", "transpose": True}
    assert rule in tomllib.loads((tmp_path / "r.toml").read_text())["rule"]
    assert "--force" in cli(*words, "--save-rules", tmp_path / "r.toml").stderr


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("rename = 'fc.wieght'", "no such tensor. Did you mean 'fc.weight'"),
        ("rename = 'fc.bias'", r"as \[4\]"),
    ],
)
def test_rules_must_fit_the_template(torch, tmp_path, rule, message):
    (tmp_path / "r.toml").write_text(f"[[rule]]\nmatch = 'a/kernel'\n{rule}")
    with pytest.raises(tfckpt.InvalidArgumentError, match=message):
        tfckpt.port(
            dense_layers("a"),
            None,
            like=linears(torch, "fc").state_dict(),
            rules=tmp_path / "r.toml",
        )
