"""The edge between what users pass and what kernels take. It knows nothing of bases or fits."""
