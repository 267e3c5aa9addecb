"""Prints speeds as the Markdown table of docs/measurements.md, which scripts/chart reads."""

import statistics
from dataclasses import dataclass

import gguf
from backends import OURS, Backend
from llama_bench import Result, Test
from store import Model

from synthetic_shapes import MODELS
from synthetic_tensors import weight_bytes_per_token

# In GB/s, from NVIDIA's data sheets.
PEAK_BANDWIDTH = {"NVIDIA H100 80GB HBM3": 3350.0, "NVIDIA H200": 4800.0}

# One result for each start of llama-bench that got as far as the test.
Row = dict[Backend, list[Result]]


def median_speed(results: list[Result]) -> float:
    return statistics.median(sample for result in results for sample in result.samples)


def label(model: Model) -> str:
    """Its name, and whatever was changed."""
    own, words = MODELS[model.name], [model.name]
    if model.shape.weights != own.weights:
        words.append(model.shape.weights)
    if model.shape.layers != own.layers:
        words.append(f"{model.shape.layers} layers")
    return ", ".join(words)


def bytes_per_token(model: Model, test: Test) -> float:
    cache_type = gguf.GGMLQuantizationType[test.cache_type.upper()]
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[cache_type]
    cached = model.shape.cached_values(test.depth + test.generate / 2)
    return weight_bytes_per_token(model.shape) + cached / block_values * block_bytes


def ratio(row: Row, rivals: list[Backend]) -> str:
    """Our speed over the fastest rival's. There is none if one failed, as it may be the fastest."""
    if any(backend not in row for backend in (OURS, *rivals)):
        return ""
    return f"{median_speed(row[OURS]) / max(median_speed(row[rival]) for rival in rivals):.2f}"


def print_cells(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


@dataclass(frozen=True)
class Table:
    backends: list[Backend]
    ratios: dict[str, list[Backend]]  # the rivals of each such column, by its title
    peak_bandwidth: float | None

    def print_header(self) -> None:
        figures = [*(backend.title for backend in self.backends), *self.ratios]
        print_cells(["Model", "Test", *figures])
        print("|---|---|" + "--:|" * len(figures), flush=True)

    def print_row(self, model: Model, test: Test, row: Row) -> None:
        speeds = [self.speed(model, test, row.get(backend, [])) for backend in self.backends]
        ratios = [ratio(row, rivals) for rivals in self.ratios.values()]
        print_cells([label(model), str(test), *speeds, *ratios])

    def speed(self, model: Model, test: Test, results: list[Result]) -> str:
        if not results:
            return "failed"
        speed = median_speed(results)
        cell = f"{speed:,.0f}" if speed >= 100 else f"{speed:.1f}"
        peak = self.peak_bandwidth or PEAK_BANDWIDTH.get(results[0].gpu)
        if peak and not test.prompt:
            cell += f" ({speed * bytes_per_token(model, test) / (peak * 1e9):.0%})"
        return cell
