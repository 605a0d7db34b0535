"""Each of JAX's primitives is in a table that the checks read, or is listed here with the reason why it need not be."""

import contextlib
import gc
import importlib
import re
from pathlib import Path

import jax
from absl.testing import absltest
from jax.extend.core import Primitive

from jaxact._src.errors.analysis import expansions, operations
from jaxact._src.errors.passes import propagation
from jaxact._src.rewrite import walk

WITH_A_RULE = {
    *propagation.RULES,
    *expansions.FINDERS,
    *walk.CALLS,
    *operations.DECOMPOSITIONS,
    *operations.KERNELS,
    *operations.PER_LEADING_INDEX,
    *operations.SCALED_PRODUCTS,
    *operations.SENDS,
    "conv_general_dilated",  # `axes.kept_by_mixing` knows the batches of these two.
    "fft",
}

WITHOUT_A_RULE = {
    "has no operand that could be spoilt": """
        after_all axis_index create_token dim_as_value dimension_size empty2 iota iota_2x32_shape
        platform_index zeros_like""",
    "gives no array": """
        assert_consumed_value dce_sink inspect_sharding shape_assertion""",
    "has a side effect, so a spoilt operand is an error there": """
        buffer_callback call_tf check debug_callback debug_print io_callback pure_callback""",
    "receives what one of the SENDS was given, which was tested there": """
        all_gather_done all_to_all_done dynamic_update_slice_async_done pbroadcast_done ppermute_done precv
        psum_done reduce_scatter_done""",
    "awaits work on a TPU's sparse cores, which the walk models there": "compute_on_done",
    "works on Refs, which are discharged before the checks are placed": """
        accum_grad_in_ref addupdate broadcast_to create_linear empty_ref free_ref freeze get new_ref pin swap unpin""",
    "is gone before a program is lowered, or cannot be lowered": """
        box_get box_set log_extend log_read new_box new_log
        call_hi_primitive call_hi_primitive_linearized custom_jvp_call_jaxpr custom_lin
        global_array_to_host_local_array host_local_array_to_global_array todense unreachable""",
    "lets any element reach any other, or is a program of which nothing is known": """
        bcoo_fromdense bcoo_sort_indices bcoo_sum_duplicates bcsr_fromdense call_exported coo_fromdense
        csr_fromdense rng_bit_generator rng_uniform spsolve""",
    "is made only by the lowering of another": """
        coo_spmm coo_spmv csr_spmm csr_spmv""",
    "stands only in a Pallas kernel, which is either interpreted in plain operations or not looked into": """
        debug_barrier elementwise_inline_asm jaxpr_call unique
        _copysign add_dependency all_reduce_ffs all_reduce_population_count async_copy_scales_to_tmem
        async_copy_smem_to_tmem async_copy_sparse_metadata_to_tmem async_load async_prefetch async_store_smem
        async_store_tmem atomic_cas atomic_rmw barrier barrier_arrive barrier_arrive_and_wait barrier_test
        barrier_wait bitcast commit_group commit_smem commit_tmem conv copy_gmem_to_smem copy_smem_to_gmem
        debug_barrier_p delay dma_start dma_wait einshape_lo elementwise_inline_asm_p emit_pipeline
        get_barrier_semaphore get_global griddepcontrol_launch_dependents griddepcontrol_wait has_memory_space
        inline_mgpu inline_mgpu_p layout_cast load masked_cummax masked_cummin masked_cumsum masked_load masked_sort
        masked_swap matmul_acc_lhs matmul_lhs_fifo matmul_pop matmul_pop_fifo matmul_push_rhs max_contiguous
        mgpu_atomic_store mma mosaic_gpu_reduce_max mosaic_gpu_reduce_min mosaic_gpu_reduce_prod
        mosaic_gpu_reduce_sum multimem_load_reduce multimem_store multiple_of num_programs pack pack_dtype
        pack_elementwise parallel_loop pipeline_body print_layout prng_join prng_random_bits prng_seed prng_split
        program_id query_cluster_cancel reciprocal remove_memory_space request_p_state roll run_scoped
        sc_fetch_and_add scan_count semaphore_read semaphore_signal semaphore_signal_multicast
        semaphore_signal_parallel semaphore_wait set_max_registers set_max_registers_p stochastic_round store
        tcgen05_commit_arrive tcgen05_mma trace_value try_cluster_cancel unpack unpack_dtype unpack_elementwise
        wait_gmem_to_smem wait_load_tmem wait_smem_to_gmem wgmma wgmma_accumulator_deref wgmma_accumulator_deref_p
        wgmma_accumulator_store wgmma_accumulator_store_p wgmma_ref wgmma_wait""",
    "stands only in a program for JAX's executor of GPU thunks": """
        thunky.all_gather thunky.all_reduce thunky.all_to_all thunky.async_done thunky.async_start thunky.call_jax
        thunky.call_thunky_nested thunky.collective_group thunky.collective_permute thunky.cond thunky.copy
        thunky.custom_call thunky.inline_constant thunky.memset thunky.memzero thunky.ptx_kernel
        thunky.reduce_scatter thunky.while""",
}


def primitives_of_jax():
    """Imports each module that names one, unless it needs a package that is not installed."""
    root = Path(jax.__file__).parent
    for path in sorted(root.rglob("*.py")):
        if re.search(r"^\w+_p\b.*=.*[Pp]rimitive|^\w.*= .*Primitive\(", path.read_text(), re.MULTILINE):
            with contextlib.suppress(ModuleNotFoundError):
                importlib.import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
    names = {found.name for found in gc.get_objects() if isinstance(found, Primitive)}
    return names - {operations.MODELLED, operations.UNINITIALIZED}


class CensusTest(absltest.TestCase):
    def test_every_primitive_is_classed(self):
        excused = {name for names in WITHOUT_A_RULE.values() for name in names.split()}
        found = primitives_of_jax()
        self.assertGreater(len(found), 350)
        self.assertEmpty(sorted(found - WITH_A_RULE - excused))
        self.assertEmpty(sorted(WITH_A_RULE & excused))


if __name__ == "__main__":
    absltest.main()
