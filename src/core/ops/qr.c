// The QR factorization. Reflections are gathered in groups, each of which acts as 1 − v·s⁻¹·vᵀ,
// where s is the upper triangle of vᵀ·v with its diagonal halved.
#include "core/base/counts.h"
#include "core/ops/linalg.h"
#include "core/ops/map.h"
#include "core/ops/matrices.h"
#include "core/ops/submatrix.h"
#include "core/runtime/task.h"
#include "core/tensor/copy.h"
#include "core/tensor/view.h"

typedef struct {
  Submatrix v, s;
  Submatrix room; // for vᵀ·c
} Reflections;

static Reflections some_of(Reflections all, int64_t first, int64_t end) {
  int64_t width = end - first;
  return (Reflections){part_of(all.v, first, first, all.v.rows - first, width),
                       part_of(all.s, first, first, width, width), all.room};
}

// c = q·c, or qᵀ·c.
static Status reflect(Reflections q, bool transposed, Submatrix c) {
  Submatrix w = part_of(q.room, 0, 0, q.v.columns, c.columns);
  TRY(submatrix_multiply(w, transpose_of(q.v), c));
  TRY(submatrix_substitute(transposed ? transpose_of(q.s) : q.s,
                           (TriangleForm){.upper = !transposed}, w));
  return submatrix_subtract_product(c, q.v, w);
}

static Status factor_group(Submatrix a, Reflections q) {
  if (a.columns <= PANEL_COLUMNS) {
    Place *place = tensor_place(a.tensor);
    QrPlan plan = {a.tensor->dtype, batch_of(a), a.rows,    a.columns,
                   a.matrix,        q.v.matrix,  q.s.matrix};
    return SUBMIT(place, place->backend->qr, plan, writing(a.tensor), writing(q.v.tensor),
                  writing(q.s.tensor));
  }
  int64_t half = first_half(a.columns);
  Reflections left = some_of(q, 0, half), right = some_of(q, half, a.columns);
  TRY(factor_group(columns_of(a, 0, half), left));
  TRY(reflect(left, true, rest_of(a, 0, half)));
  TRY(factor_group(rest_of(a, half, half), right));
  return submatrix_multiply(part_of(q.s, 0, half, half, a.columns - half),
                            transpose_of(rest_of(left.v, half, 0)), right.v);
}

// The s of each group lies under that of the one before.
static Reflections group_at(Reflections all, int64_t first) {
  int64_t width = least(all.v.columns - first, all.s.columns);
  return (Reflections){part_of(all.v, first, first, all.v.rows - first, width),
                       part_of(all.s, first, 0, width, width), all.room};
}

static Status factor(Submatrix a, Reflections all) {
  for (int64_t first = 0; first < all.v.columns; first += all.s.columns) {
    Reflections group = group_at(all, first);
    Submatrix rest = rest_of(a, first, first);
    TRY(factor_group(columns_of(rest, 0, group.v.columns), group));
    TRY(reflect(group, true, rest_of(rest, 0, group.v.columns)));
  }
  return STATUS_OK;
}

static Status form_q(Tensor *q, Reflections all) {
  const Tensor *v = all.v.tensor;
  int64_t k = all.v.columns, step = all.s.columns;
  TRY(tensor_create(q, tensor_place(v), v->dtype, &v->shape));
  Tensor diagonal = *q;
  diagonal.shape = (Shape){2, {batch_of(all.v), k}};
  diagonal.stride[1] = k + 1;
  TRY(tensor_fill(q, (Scalar){0}));
  TRY(tensor_fill(&diagonal, UNIT_SCALE));
  for (int64_t first = (k - 1) / step * step; first >= 0; first -= step)
    TRY(reflect(group_at(all, first), false, rest_of(whole_of(q), first, first)));
  return STATUS_OK;
}

static Tensor part_from(Tensor matrices, int64_t rows, int64_t first, int64_t columns) {
  view_narrow(&matrices, 1, 0, rows);
  view_narrow(&matrices, 2, first, columns);
  return matrices;
}

// b goes beside a, and is reflected with it. Where that saves a step its columns join the last
// panel, whose further reflections change only rows that are not wanted.
Status tensor_qr(Tensor *q, Tensor *r, const Tensor *a, const Tensor *b) {
  int64_t m = a->shape.size[1], n = a->shape.size[2], count = b ? b->shape.size[2] : 0;
  bool joins = n + count <= m && (n + count - 1) / PANEL_COLUMNS == (n - 1) / PANEL_COLUMNS;
  int64_t k = least(m, joins ? n + count : n);
  int64_t group = least(k, k > 4096 ? 512 : k > 512 ? 256 : 128);
  OWNED Tensor work = {0};
  OWNED Tensor v = {0};
  OWNED Tensor s = {0};
  OWNED Tensor room = {0};
  TRY(create_padded(&work, a, m, n + count));
  TRY(create_padded(&v, a, m, k));
  TRY(create_padded(&s, a, k, group));
  TRY(create_padded(&room, a, group, n + count));
  Tensor own_a = part_from(work, m, 0, n), own_b = part_from(work, m, n, count);
  TRY(tensor_copy(&own_a, a));
  TRY(check_finite(&own_a));
  if (b) TRY(tensor_copy(&own_b, b));
  Tensor v_top = part_from(v, k, 0, k), a_top = part_from(work, least(m, n), 0, n);
  if (k > PANEL_COLUMNS) TRY(tensor_fill(&v_top, (Scalar){0}));

  Reflections all = {whole_of(&v), whole_of(&s), whole_of(&room)};
  TRY(factor(whole_of(&work), all));
  TRY(tensor_triangle(r, &a_top, 0, true));
  if (!b) {
    tensor_release(&work);
    return form_q(q, all);
  }
  Tensor b_top = part_from(work, least(m, n), n, count);
  tensor_assign(q, &b_top);
  return STATUS_OK;
}
