//! How one number of a graph follows the sizes of its batch, found from examples alone.
//!
//! Most are a multiple of one product of sizes. Some are a sum of two: a convolution's input has a few more columns
//! than there are tokens, and a recurrence's result holds its states after its outputs.

use super::sizes::Sizes;

/// The index of the product that is always 1.
const CONSTANT: usize = 0;

/// Two terms, each a coefficient and an index into [`Sizes::products`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Formula([(i128, usize); 2]);

impl Formula {
    /// The simplest one that gives each value at the sizes beside it.
    pub fn fit(sizes: &[Sizes], values: &[u64]) -> Option<Self> {
        let points: Vec<_> =
            sizes.iter().zip(values).map(|(sizes, value)| (sizes.products().map(i128::from), *value as i128)).collect();
        let count = points.first()?.0.len();
        let single = |i: usize| {
            let coefficient = points.iter().find_map(|(products, value)| value.checked_div(products[i]))?;
            Some(Self([(coefficient, i), (0, 0)]))
        };
        // If the keys happen to be 256 times the outputs in every example, a number that equals them is the keys.
        let mut with_one_term: Vec<_> = (0..count).filter_map(single).collect();
        with_one_term.sort_by_key(|&Self([(coefficient, index), _])| (index != CONSTANT, coefficient));
        // Cramer's rule, on the first two examples that tell the products apart.
        let solve = |(i, j): (usize, usize)| {
            let (p, x) = points[0];
            points[1..].iter().find_map(|(q, y)| {
                let determinant = p[i] * q[j] - p[j] * q[i];
                let first = (x * q[j] - p[j] * y).checked_div(determinant)?;
                Some(Self([(first, i), ((p[i] * y - x * q[i]) / determinant, j)]))
            })
        };
        let with_two_terms = (1..count).flat_map(|j| (0..j).map(move |i| (i, j))).filter_map(solve);
        let fits = |formula: &Self| sizes.iter().zip(values).all(|(sizes, value)| formula.at(*sizes) == *value as i128);
        with_one_term.into_iter().chain(with_two_terms).find(fits)
    }

    pub fn at(self, sizes: Sizes) -> i128 {
        let products = sizes.products();
        self.0.iter().map(|(coefficient, index)| coefficient * i128::from(products[*index])).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes([tokens, sequences, outputs, keys]: [u64; 4]) -> Sizes {
        Sizes { tokens, sequences, outputs, keys, window_keys: keys.min(1536) }
    }

    /// As llama-server shows them: its warm-up, and its reservations for decode and prompts.
    const EXAMPLES: [[u64; 4]; 4] = [[2, 1, 1, 256], [1, 4, 4, 8192], [16, 4, 16, 8192], [128, 4, 16, 8192]];

    #[test]
    fn the_examples_of_a_server_predict_other_batches() {
        let numbers: [fn(Sizes) -> u64; 8] = [
            |_| 0,
            |_| 4,
            |sizes| 16384 * sizes.batch(),
            |sizes| sizes.outputs,
            |sizes| 2 * sizes.window_keys * sizes.tokens,
            |sizes| 4 * (sizes.tokens + 3),
            |sizes| 4 * (sizes.tokens - 1),
            |sizes| sizes.batch() + 128 * sizes.sequences,
        ];
        let (examples, other) = (EXAMPLES.map(sizes), sizes([37, 3, 5, 1024]));
        for number in numbers {
            let formula = Formula::fit(&examples, &examples.map(number)).unwrap();
            assert_eq!(formula.at(other), number(other).into(), "{formula:?}");
        }
    }

    #[test]
    fn keys_are_not_taken_for_a_multiple_of_the_outputs() {
        let examples = [[2, 1, 1, 256], [4, 1, 4, 1024], [512, 1, 4, 1024]].map(sizes);
        assert_eq!(Formula::fit(&examples, &[256, 1024, 1024]).unwrap().at(sizes([9, 1, 0, 512])), 512);
    }

    #[test]
    fn a_number_that_follows_no_size_has_no_formula() {
        assert_eq!(Formula::fit(&EXAMPLES.map(sizes), &[7, 0, 1001, 5]), None);
    }
}
