//! The tables of `tests/fixtures/custom-functions`, or of the folder in `GRADSTACK_FUNCTION_TABLES`.

use std::path::PathBuf;

use gradstack::{Context, Result, Setup, VmapInfo, prelude::*, reductify};
use serde_json::Value;

fn cases(file: &str) -> Vec<Value> {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/custom-functions");
    let path = std::env::var_os("GRADSTACK_FUNCTION_TABLES").map_or(fixtures.into(), PathBuf::from).join(file);
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let cases: Vec<_> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!cases.is_empty(), "{} holds no case", path.display());
    cases
}

fn list<T>(value: &Value, item: impl Fn(&Value) -> T) -> Vec<T> {
    value.as_array().unwrap().iter().map(item).collect()
}

fn optional(value: &Value) -> Option<usize> {
    value.as_u64().map(|number| number as usize)
}

fn number(value: &Value) -> usize {
    optional(value).unwrap()
}

fn tensor(value: &Value) -> Tensor {
    if value.is_null() {
        return Tensor::symbolic_zero();
    }
    Tensor::from_vec(list(&value["data"], |x| x.as_f64().unwrap()), list(&value["shape"], number)).unwrap()
}

#[test]
fn reference_tables_of_reductify() {
    for case in cases("reductify.jsonl") {
        let target = (!case["target_shape"].is_null()).then(|| list(&case["target_shape"], number));
        let (grad_dim, input_dim) = (optional(&case["grad_bdim"]), optional(&case["input_bdim"]));
        match reductify(&tensor(&case["grad"]), grad_dim, input_dim, number(&case["batch_size"]), target.as_deref()) {
            Ok(result) => {
                assert!(case["error"].is_null(), "{} was not rejected", case["id"]);
                assert_eq!(result.is_symbolic_zero(), case["result"].is_null(), "{}", case["id"]);
                assert_eq!(result, tensor(&case["result"]), "{}", case["id"]);
            }
            Err(error) => assert!(case["error"] == true, "{}: {error}", case["id"]),
        }
    }
}

/// One of the tables' functions, by name. Their derivative rules are wrong on purpose.
struct Tabled<const GENERATED: bool>(String);

fn apply(name: &str, inputs: &[Tensor]) -> Vec<Tensor> {
    match name.starts_with("hand_") {
        true => Tabled::<false>(name.into()).apply(&inputs.to_vec()),
        false => Tabled::<true>(name.into()).apply(&inputs.to_vec()),
    }
}

/// Tells which of two derivatives were absent.
fn marked_sum(first: &Tensor, second: &Tensor) -> Tensor {
    match (first.is_symbolic_zero(), second.is_symbolic_zero()) {
        (_, true) => 2.0 * first,
        (true, _) => 13.0 * second,
        _ => first + second,
    }
}

fn forward(name: &str, inputs: &[Tensor]) -> Vec<Tensor> {
    match (name, inputs) {
        ("cube" | "hand_scaled", [x]) => vec![x * x * x],
        ("saved_output", [x]) => vec![x * x + 1.0],
        ("broadcast_mul" | "constant_grad" | "none_grad" | "split_saves" | "hand_mul", [a, b]) => vec![a * b],
        ("non_differentiable", [x]) => vec![x * x, x + 2.0],
        ("unbatched_output", [a, b]) => vec![a * b, b * b],
        ("straight_through", [_, x]) | ("calls_other", [x]) => vec![x * x],
        ("reversal", [x]) => vec![x.clone()],
        ("saved_shape", [x]) => vec![x.sum()],
        ("no_materialize", [a, b]) => vec![a * b, a + b],
        _ => panic!("unknown function {name}"),
    }
}

type Saved = (Vec<Tensor>, Vec<usize>);

fn save(name: &str, setup: &mut Setup, inputs: &[Tensor], outputs: &[Tensor]) -> Saved {
    setup.set_materialize_grads(name != "no_materialize");
    let tensors = match name {
        "saved_output" => outputs.to_vec(),
        "reversal" | "saved_shape" => vec![],
        "non_differentiable" => {
            setup.mark_non_differentiable(1);
            vec![inputs[0].clone(), outputs[1].clone()]
        }
        _ => inputs.to_vec(),
    };
    (tensors, inputs[0].shape().to_vec())
}

fn backward(name: &str, (saved, shape): &Saved, grads: &[Tensor]) -> Vec<Tensor> {
    match (name, &saved[..], grads) {
        ("cube" | "hand_scaled", [x], [g]) => vec![7.0 * g * x * x],
        ("saved_output", [y], [g]) => vec![3.0 * g * y],
        ("broadcast_mul" | "hand_mul", [a, b], [g]) => vec![3.0 * g * b, 7.0 * g * a],
        ("constant_grad", [a, _], [g]) => vec![tensor![3.0, 7.0], 3.0 * g * a],
        ("none_grad", [a, b], [g]) => vec![3.0 * g * a * b, Tensor::symbolic_zero()],
        ("non_differentiable", [x, m], [gy, gm]) => vec![3.0 * gy * x * m + 7.0 * gm],
        ("unbatched_output", [a, b], [gp, gq]) => vec![3.0 * gp * b, 7.0 * gp * a + 13.0 * gq * b],
        ("straight_through", [_, b], [g]) => vec![3.0 * g, 7.0 * g * b],
        ("reversal", [], [g]) => vec![-3.0 * g],
        ("saved_shape", [], [g]) => vec![3.0 * g.expand(shape) * shape[0]],
        ("calls_other", [x], [g]) => vec![3.0 * apply("broadcast_mul", &[g.clone(), x.clone()]).remove(0)],
        ("no_materialize", [a, b], [gp, gq]) => {
            vec![3.0 * marked_sum(gp, gq) * b, 7.0 * marked_sum(gp, gq) * a]
        }
        ("split_saves", [a, _], [g]) => vec![3.0 * g * a, 7.0 * g * a],
        _ => panic!("unknown function {name}"),
    }
}

fn tangents(name: &str, (saved, shape): &Saved, tangents: &[Tensor]) -> Vec<Tensor> {
    match (name, &saved[..], tangents) {
        ("cube" | "hand_scaled", [x], [t]) => vec![5.0 * t * x * x],
        ("saved_output", [y], [t]) => vec![5.0 * t * y],
        ("broadcast_mul" | "hand_mul", [a, b], [ta, tb]) => vec![5.0 * ta * b + 11.0 * tb * a],
        ("constant_grad", _, _) => vec![tensor![5.0, 11.0]],
        ("none_grad", [a, b], [ta, _]) => vec![5.0 * ta * a * b],
        ("non_differentiable", [x, m], [t]) => vec![5.0 * t * x * m, Tensor::symbolic_zero()],
        ("unbatched_output", [a, b], [ta, tb]) => vec![5.0 * ta * b + 11.0 * tb * a, 17.0 * tb * b],
        ("straight_through", [_, b], [ta, tb]) => vec![5.0 * ta + 11.0 * tb * b],
        ("reversal", [], [t]) => vec![-5.0 * t],
        ("saved_shape", [], [t]) => vec![5.0 * t.sum() * shape[0]],
        ("calls_other", [_], [t]) => vec![5.0 * t * apply("cube", saved).remove(0)],
        ("no_materialize", [a, b], [ta, tb]) => {
            vec![5.0 * marked_sum(ta, tb) * b, 11.0 * marked_sum(ta, tb) * a]
        }
        ("split_saves", [_, b], [ta, tb]) => vec![(5.0 * ta + 11.0 * tb) * b],
        _ => panic!("unknown function {name}"),
    }
}

macro_rules! tabled {
    ($generated:literal, $($vmap:item)?) => {
        impl Function for Tabled<$generated> {
            type Input = Vec<Tensor>;
            type Output = Vec<Tensor>;
            type Saved = Saved;
            const GENERATE_VMAP_RULE: bool = $generated;

            fn forward(&self, inputs: &Vec<Tensor>) -> Result<Vec<Tensor>> {
                Ok(forward(&self.0, inputs))
            }
            fn setup_context(&self, setup: &mut Setup, inputs: &Vec<Tensor>, outputs: &Vec<Tensor>) -> Saved {
                save(&self.0, setup, inputs, outputs)
            }
            fn backward(&self, ctx: &Context<Saved>, grads: &Vec<Tensor>) -> Result<Vec<Tensor>> {
                Ok(backward(&self.0, ctx.saved(), grads))
            }
            fn jvp(&self, ctx: &Context<Saved>, given: &Vec<Tensor>) -> Result<Vec<Tensor>> {
                Ok(tangents(&self.0, ctx.saved(), given))
            }
            $($vmap)?
        }
    };
}

tabled!(true,);
tabled!(
    false,
    fn vmap(
        &self,
        info: &VmapInfo,
        dims: &[Option<usize>],
        inputs: &Vec<Tensor>,
    ) -> Result<(Vec<Tensor>, Vec<Option<usize>>)> {
        if self.0 == "hand_scaled" {
            return Ok((vec![apply(&self.0, inputs).remove(0) * info.batch_size], dims.to_vec()));
        }
        let batch_last = |(x, dim): (&Tensor, &Option<usize>)| match *dim {
            Some(dim) => x.movedim(dim, -1),
            None => x.unsqueeze(-1).expand([x.shape(), &[info.batch_size]].concat()),
        };
        let outputs = apply(&self.0, &inputs.iter().zip(dims).map(batch_last).collect::<Vec<_>>());
        let last = outputs[0].ndim() - 1;
        Ok((outputs, vec![Some(last)]))
    }
);

type Program<'a> = &'a dyn Fn(&[Tensor]) -> Vec<Tensor>;

/// `args`, with `values` at `positions`.
fn replaced(args: &[Tensor], positions: &[usize], values: &[Tensor]) -> Vec<Tensor> {
    let mut args = args.to_vec();
    positions.iter().zip(values).for_each(|(&at, value)| args[at] = value.clone());
    args
}

fn scalar_of(results: &[Tensor], step: &Value) -> Tensor {
    let term = |k: usize| {
        let y = results[k].reshape([-1]);
        let weights = Tensor::arange(0..y.shape()[0] as i64) + (k + 1);
        (weights * if step["pow"] == 2 { &y * &y } else { y }).sum()
    };
    list(&step["of"], number).into_iter().map(term).reduce(|sum, term| sum + term).unwrap()
}

fn mapped(f: Program, step: &Value, args: &[Tensor]) -> Vec<Tensor> {
    // `in_dims` is a tuple, so a list of any length is moved into place first.
    let in_dims = list(&step["in_dims"], optional);
    let (positions, batches): (Vec<_>, Vec<_>) =
        in_dims.iter().enumerate().filter_map(|(at, dim)| Some((at, args[at].movedim((*dim)?, 0)))).unzip();
    let example = |example: &Vec<Tensor>| f(&replaced(args, &positions, example));
    vmap(example).out_dims(number(&step["out_dim"])).call(&batches)
}

fn run(innermost: Program, stack: &[Value], args: &[Tensor]) -> Vec<Tensor> {
    let Some((step, rest)) = stack.split_first() else { return innermost(args) };
    let f = |args: &[Tensor]| run(innermost, rest, args);
    let wrt = || number(&step["wrt"]);
    let of_one = |x: &Tensor| f(&replaced(args, &[wrt()], std::slice::from_ref(x)));
    let scalar = |x: &Tensor| scalar_of(&of_one(x), step);
    match step["t"].as_str().unwrap() {
        "vmap" => mapped(&f, step, args),
        "grad" => vec![grad(scalar).call(&args[wrt()])],
        "hessian" => vec![hessian(scalar).call(&args[wrt()])],
        "jacrev" => jacrev(of_one).call(&args[wrt()]),
        "jacfwd" => jacfwd(of_one).call(&args[wrt()]),
        "jvp" => {
            let along = list(&step["along"], number);
            let (args, tangents) = args.split_at(args.len() - along.len());
            let primals: Vec<_> = along.iter().map(|&at| args[at].clone()).collect();
            jvp(|xs: &Vec<Tensor>| f(&replaced(args, &along, xs)), &primals, &tangents.to_vec()).1
        }
        other => panic!("unknown step {other}"),
    }
}

/// Runs every case, with `inside` around the function and `outside` around the whole stack.
fn check_functions(inside: fn(Program, &[Tensor]) -> Vec<Tensor>, outside: fn(Program, &[Tensor]) -> Vec<Tensor>) {
    for case in cases("functions.jsonl") {
        let function = |args: &[Tensor]| inside(&|args| apply(case["fn"].as_str().unwrap(), args), args);
        let program = |args: &[Tensor]| run(&function, case["stack"].as_array().unwrap(), args);
        let outputs = catch(|| outside(&program, &list(&case["inputs"], tensor)));
        let outputs = outputs.unwrap_or_else(|error| panic!("{}: {error}", case["id"]));
        assert_eq!(outputs, list(&case["outputs"], tensor), "{}", case["id"]);
    }
}

fn plainly(f: Program, args: &[Tensor]) -> Vec<Tensor> {
    f(args)
}

fn replayed(f: Program, args: &[Tensor]) -> Vec<Tensor> {
    trace(|args: &Vec<Tensor>| f(args)).call(&args.to_vec()).run(args).unwrap()
}

#[test]
fn reference_tables_of_functions() {
    check_functions(plainly, plainly);
}

#[test]
fn reference_tables_of_functions_traced() {
    check_functions(replayed, replayed);
}

#[test]
fn reference_tables_of_functions_compiled() {
    fn compiled(f: Program, args: &[Tensor]) -> Vec<Tensor> {
        let on = |&backend| jit(|args: &Vec<Tensor>| f(args)).backend(backend).call(&args.to_vec());
        let results: Vec<_> = gradstack::Backend::available().iter().map(on).collect();
        assert!(results.iter().all(|result| *result == results[0]), "the back ends differ: {results:?}");
        results[0].clone()
    }
    check_functions(plainly, compiled);
    check_functions(|f, args| jit(|args: &Vec<Tensor>| f(args)).call(&args.to_vec()), plainly);
}

#[test]
fn reference_tables_of_functions_functionalized() {
    check_functions(|f, args| functionalize(|args: &Vec<Tensor>| f(args)).call(&args.to_vec()), plainly);
}
