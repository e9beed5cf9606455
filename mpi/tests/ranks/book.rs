//! What the book's chapter quotes.

use gradstack::prelude::*;

use crate::launch::on_ranks;

#[test]
fn a_gradient_is_that_of_the_sum_of_all_losses() {
    on_ranks(&[3], |world| {
        let (x, ranks) = (Tensor::scalar(3.0), world.size() as f64);

        // Every rank's loss is the whole sum, so that is counted once for each.
        let total = |x: &Tensor| world.all_sum(&x.square());
        assert_eq!(grad(total).call(&x).item::<f64>(), ranks * 6.0);

        // Only rank 0 has a loss. The others still get their gradients.
        let on_first = |x: &Tensor| total(x) * f64::from(world.rank() == 0);
        assert_eq!(grad(on_first).call(&x).item::<f64>(), 6.0);
    });
}
