//! Times the workloads that `benches/peers/README.md` specifies, and prints a JSON line for each.

mod harness;
mod inner_jit;
mod large;
mod networks;
mod overhead;
mod programs;
mod science;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gradstack::Device;
use serde_json::json;

use harness::{Peer, Workload};

#[derive(Parser)]
#[command(about = "Checks and times gradstack on the workloads of benches/peers")]
struct Options {
    /// The folder that `benches/peers/peers.py export` wrote
    #[arg(long)]
    data: Option<PathBuf>,
    /// Workloads, separated by commas [default: all in the folder]
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Ways to run them, separated by commas [default: gradstack-eager,gradstack-jit]
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Peer>,
    /// Where the inputs lie: cpu, gpu, cuda, opencl, or one like cuda:1
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Print the profile of each compiled workload instead
    #[arg(long)]
    profile: bool,
    /// Print its plan instead, without running it
    #[arg(long, conflicts_with = "profile")]
    plan: bool,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn workloads() -> Vec<Workload> {
    const MLP3: &str = "grad_w1 grad_b1 grad_w2 grad_b2 grad_w3 grad_b3";
    macro_rules! list {
        ($($module:ident::$name:ident($inputs:expr) -> $outputs:expr;)*) => {
            vec![$(Workload::new(stringify!($name), $inputs, $outputs, $module::$name)),*]
        };
    }
    list! {
        networks::per_sample_mlp("w1 b1 w2 b2 w3 b3 x labels") -> MLP3;
        networks::dp_sgd("w1 b1 w2 b2 x labels") -> "grad_w1 grad_b1 grad_w2 grad_b2";
        networks::per_sample_cnn("w1 b1 w2 b2 w3 b3 x labels") -> MLP3;
        networks::ensemble("w1 b1 w2 b2 w3 b3 x y") -> MLP3;
        networks::jacobian_mlp("w1 b1 w2 b2 w3 b3 x") -> "jacobian";
        science::hessian_logistic("w x y") -> "hessian";
        networks::pinn("w1 b1 w2 b2 w3 points source") -> "grad_w1 grad_b1 grad_w2 grad_b2 grad_w3";
        science::gmm("logits means log_diag lower x") -> "grad_logits grad_means grad_log_diag grad_lower";
        science::bundle_adjust("cameras points observed") -> "jac_cameras jac_points";
        science::lorenz("params initial") -> "grad_params";
        science::option_greeks("spot strike maturity rate vol")
            -> "grad_spot grad_strike grad_maturity grad_rate grad_vol";
        science::gp_likelihood("log_lengthscale log_signal log_noise x y")
            -> "grad_log_lengthscale grad_log_signal grad_log_noise";
        overhead::scalar_chain("x rate") -> "grad_x grad_rate";
        overhead::small_vmap_grad("x") -> "grad_x";
    }
}

fn programs() -> Vec<Workload> {
    macro_rules! list {
        ($($module:path: $($name:ident)*;)*) => {
            vec![$($({ use $module as module; Workload::program(stringify!($name), module::$name) }),*),*]
        };
    }
    list! {
        programs::solvers: line_search adaptive_ode stiff_ode guarded_kepler;
        programs::mechanics: neighbour_forces elastic_hvp upwind;
        programs::sequences: viterbi hmm_gradient particle_filter;
        programs::learning: transformer rbf_fit;
        programs::control: gathered_branches nested_loops determinant chain_rk4 doubling_chains qubit_axes guarded_writes;
        large::physics: wave_adjoint n_body material_point circuit;
        large::networks: resnet transformer_step fourier_operator;
        large::statistics: ensemble_kalman path_greeks sliced_wasserstein;
        large::fields: denoising vorticity sinkhorn;
        large::learning: recurrent message_passing tensor_train long_attention;
    }
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this program too, with a test's arguments.
    let is_test = !std::env::args().any(|arg| arg == "--bench" || arg.starts_with("--data"));
    let Some(Options { data: Some(data), only, peers, device, profile, plan, .. }) = (!is_test).then(Options::parse)
    else {
        eprintln!("The workloads need their inputs. Export them, and name the folder:");
        eprintln!("    python benches/peers/peers.py export DIR");
        eprintln!("    cargo bench --bench workloads -- --data DIR");
        return ExitCode::SUCCESS;
    };
    let workloads: Vec<_> = workloads().into_iter().chain(programs()).collect();
    let names: Vec<_> = workloads.iter().map(|workload| workload.name).collect();
    if let Some(unknown) = only.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("There is no workload {unknown}. Choose from {}.", names.join(", "));
        return ExitCode::FAILURE;
    }

    let mut status = ExitCode::SUCCESS;
    let is_chosen = |workload: &&Workload| match only.is_empty() {
        true => data.join(format!("{}.safetensors", workload.name)).exists(),
        false => only.iter().any(|name| name == workload.name),
    };
    for workload in workloads.iter().filter(is_chosen) {
        if profile || plan {
            let text = workload.describe(&data, device, profile).unwrap_or_else(|error| error.to_string());
            println!("{}: {text}", workload.name);
            continue;
        }
        for &peer in if peers.is_empty() { Peer::USUAL } else { &peers } {
            let mut record = workload.measure(peer, &data, device).unwrap_or_else(|reason| {
                status = ExitCode::FAILURE;
                json!({ "status": "failed", "reason": reason.to_string() })
            });
            record["workload"] = workload.name.into();
            record["peer"] = peer.name().into();
            println!("{record}");
        }
    }
    status
}
