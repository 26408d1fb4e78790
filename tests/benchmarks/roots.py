#!/usr/bin/env python3
"""A plan with no changes of many roots, each of 50 `null_resource`s, in five layers. Each reads one in the layer before.

    tests/benchmarks/roots.py target/release/hectare 200 2000          the cost of each root at these sizes
    tests/benchmarks/roots.py target/release/hectare 200 --terragrunt  also `terragrunt run --all plan` with OpenTofu

Terragrunt gets the same modules and states, and the same edges as `dependencies` blocks. All roots are initialised first.
"""

import argparse

from measure import MIB, Root, heading, root, row

LAYERS = 5
OBJECTS = 50


def main_file(upstream: str | None) -> str:
    read = f"""data "terraform_remote_state" "up" {{
  backend = "local"
  config  = {{ path = "../{upstream}/terraform.tfstate" }}
}}"""
    return f"""terraform {{
  backend "local" {{}}
}}
{read if upstream else ""}
resource "null_resource" "it" {{
  count    = {OBJECTS}
  triggers = {{ up = {"data.terraform_remote_state.up.outputs.id" if upstream else 0} }}
}}
output "id" {{ value = null_resource.it[0].id }}
"""


def upstreams(size: int) -> dict[str, str | None]:
    places = [(layer, place) for layer in range(LAYERS) for place in range(size // LAYERS)]
    return {f"r{layer}-{place}": f"r{layer - 1}-{place}" if layer else None for layer, place in places}


def with_terragrunt(estate: Root, roots: dict[str, str | None]) -> float:
    for name, upstream in roots.items():
        unit = f'dependencies {{ paths = ["../{upstream}"] }}' if upstream else ""
        # Terragrunt works in a copy, so the paths to the states must be absolute.
        main = main_file(upstream).replace('"../', f'"{estate.path}/')
        main = main.replace('"local" {}', f'"local" {{ path = "{estate.path}/{name}/terraform.tfstate" }}')
        (estate.path / "units" / name).mkdir(parents=True)
        (estate.path / "units" / name / "main.tf").write_text(main)
        (estate.path / "units" / name / "terragrunt.hcl").write_text(unit)
    units = Root("terragrunt", estate.path / "units")
    # OpenTofu crashes when several processes fill Terragrunt's shared cache of providers.
    command = ["run", "--all", "--non-interactive", "--no-auto-provider-cache-dir", "--tf-path=tofu", "--"]
    units.run(*command, "init")
    return units.run(*command, "plan", "-detailed-exitcode").seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("sizes", type=int, nargs="+")
    parser.add_argument("--terragrunt", action="store_true")
    options = parser.parse_args()
    heading("Roots", "Plan", "For each root", "Peak memory", "Terragrunt", "Ratio")
    for size in options.sizes:
        roots = upstreams(size)
        with root(options.engine, {f"{name}/main.tf": main_file(up) for name, up in roots.items()}) as estate:
            estate.run("apply", "-recursive", "-auto-approve")
            estate.expect(f"{len(roots) * OBJECTS} added")
            plan = estate.run("plan", "-recursive", "-detailed-exitcode")
            theirs = with_terragrunt(estate, roots) if options.terragrunt else None
            beside = [f"{theirs:.1f} s", f"{theirs / plan.seconds:.1f}x"] if theirs else ["", ""]
            row(size, f"{plan.seconds:.1f} s", f"{plan.seconds / size * 1000:.0f} ms", f"{plan.peak // MIB} MiB", *beside)


if __name__ == "__main__":
    main()
