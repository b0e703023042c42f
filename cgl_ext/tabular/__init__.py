"""A `Learner` under the user's own ids, labels and columns."""

from cgl_ext.tabular.learning import learn_files, names_of, predict_table

__all__ = ["learn_files", "names_of", "predict_table"]
