"""TensorFlow's graph files: GraphDef, MetaGraph and SavedModel, binary or text."""
