"""Compares many more random programs with the reference, and in every form, than the quick tests do."""

import jax
from absl.testing import absltest, parameterized

from tests.errors_oracle import comparison, forms


class SweepTest(comparison.ComparisonTest):
    @parameterized.named_parameters((f"_{seed}", seed) for seed in range(2000))
    def test_seed(self, seed):
        if seed % 100 == 0:
            jax.clear_caches()
        self.compare(seed)


class OneVerdictSweepTest(forms.FormsTest):
    @parameterized.named_parameters((f"_{seed}", seed) for seed in range(100))
    def test_seed(self, seed):
        if seed % 10 == 0:
            jax.clear_caches()
        self.compare_forms(seed, forms.FORMS + (forms.HEAVY_FORMS if seed % 5 == 0 else ()))


if __name__ == "__main__":
    absltest.main()
