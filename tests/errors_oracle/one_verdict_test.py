"""A random program has one verdict and one origin: small or large, donated or not, jitted or eager, sharded or not."""

from absl.testing import absltest, parameterized

from tests.errors_oracle import forms

_HEAVY_SEEDS = (2, 4)  # A harmless fault, and a bad index.
_MOST_LINES = 45  # Longer programs are slow to compile in so many forms, and are left to the sweep.


class OneVerdictTest(forms.FormsTest):
    @parameterized.named_parameters((f"_{seed}", seed) for seed in (1, *_HEAVY_SEEDS))
    def test_seed(self, seed):
        self.compare_forms(seed, forms.FORMS + (forms.HEAVY_FORMS if seed in _HEAVY_SEEDS else ()), _MOST_LINES)


if __name__ == "__main__":
    absltest.main()
