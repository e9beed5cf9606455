use gradstack::{Context, ErrorKind, Result, Setup, callback, check, prelude::*, reductify};

use crate::common::assert_close;

// ANCHOR: function
/// The w with w·exp(w) = x, from a solver that knows nothing of tensors.
struct LambertW;

impl Function for LambertW {
    type Input = Tensor;
    type Output = Tensor;
    type Saved = Tensor;

    const GENERATE_VMAP_RULE: bool = true;
    const TRANSPOSE_MISSING_RULE: bool = true;

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let newton = |x: f64| (0..50).fold(x.ln_1p(), |w, _| w - (w - x * (-w).exp()) / (1.0 + w));
        Ok(callback(x, x, move |x| Ok(x.to_array::<f64>().mapv(newton).into())))
    }

    fn setup_context(&self, _: &mut Setup, _: &Tensor, w: &Tensor) -> Tensor {
        w.clone()
    }

    fn backward(&self, ctx: &Context<Tensor>, grad: &Tensor) -> Result<Tensor> {
        let w = ctx.saved();
        Ok(grad * (-w).exp() / (1.0 + w))
    }
}
// ANCHOR_END: function

#[test]
fn a_custom_function() -> Result<()> {
    // ANCHOR: use
    let w = |x: &Tensor| LambertW.apply(x);
    let zeros = tensor![0.0, 0.0];
    assert_close(&vmap(grad(w)).call(&zeros), &tensor![1.0, 1.0]);
    assert_close(&vmap(hessian(w)).call(&zeros), &tensor![-2.0, -2.0]);

    check(w).order(2).call(&tensor![0.5, 3.0])?;
    // ANCHOR_END: use
    Ok(())
}

#[test]
fn the_cases_of_reductify() -> Result<()> {
    // ANCHOR: reductify
    let (batched, shared) = (Some(0), None);
    let g = tensor![[1.0, 2.0], [3.0, 4.0]];
    assert_eq!(reductify(&g, batched, batched, 2, None)?, g);
    assert_eq!(reductify(&g, batched, shared, 2, None)?, tensor![4.0, 6.0]);
    assert_eq!(reductify(&g.at(0), shared, batched, 2, None)?, tensor![[1.0, 2.0], [1.0, 2.0]]);
    assert_eq!(reductify(&g.at(0), shared, shared, 2, None)?, g.at(0));
    assert_eq!(reductify(&g, batched, batched, 2, Some(&[1]))?, tensor![[3.0], [7.0]]);
    assert_eq!(reductify(&g, batched, batched, 2, Some(&[3])).unwrap_err().kind(), ErrorKind::Shape);
    // ANCHOR_END: reductify
    Ok(())
}
