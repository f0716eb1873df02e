"""A TF1 model of one partitioned table, for holding edits against TensorFlow's own lookups."""

from contextlib import contextmanager

import numpy as np

WIDTH = 2


class Embedding:
    """`emb`, with Adagrad's slot and a moving average."""

    def __init__(self, tf, session, rows, parts, strategy, resource):
        v1, self._session = tf.compat.v1, session
        cut = v1.fixed_size_partitioner(parts) if parts > 1 else None
        table = v1.get_variable("emb", [rows, WIDTH], partitioner=cut, use_resource=resource)
        weights = list(table) if cut else [table]
        optimizer, average = v1.train.AdagradOptimizer(0.1), v1.train.ExponentialMovingAverage(0.5)
        optimizer.apply_gradients([(tf.zeros_like(each), each) for each in weights])
        average.apply(weights)
        slots = [optimizer.get_slot(each, "accumulator") for each in weights]
        self._lookups = [
            v1.nn.embedding_lookup(each, np.arange(rows), partition_strategy=strategy)
            for each in (weights, slots, list(map(average.average, weights)))
        ]
        self._variables, self.saver = v1.global_variables(), v1.train.Saver()

    def save_random(self, prefix, seed=0, graph=True):
        random = np.random.default_rng(seed)
        values = {v.initializer.inputs[1]: random.uniform(1, 2, v.shape) for v in self._variables}
        self._session.run([each.initializer for each in self._variables], values)
        return self.saver.save(self._session, str(prefix), write_meta_graph=graph)

    def by_id(self, restore=None):
        """The weight, slot and average of each id, stacked on the first axis."""
        if restore:
            self.saver.restore(self._session, str(restore))
        return np.stack(self._session.run(self._lookups))


@contextmanager
def embedding(tf, rows, parts, strategy, resource=True):
    v1 = tf.compat.v1
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        yield Embedding(tf, session, rows, parts, strategy, resource)


def trained(tf, prefix, rows, parts, strategy, *, seed=0, graph=True, resource=True):
    with embedding(tf, rows, parts, strategy, resource) as model:
        return model.save_random(prefix, seed, graph), model.by_id()


def looked_up(tf, path, rows, parts, strategy):
    with embedding(tf, rows, parts, strategy) as model:
        return model.by_id(path)
