"""Stencils, solvers, factorisations and sparse products."""

# These are written as their fields write them, and are not adapted to any compiler or linter.
# ruff: noqa: B007, B905, RUF059

import math

import numpy as np


def positive_definite(n, seed=0):
    a = np.random.default_rng(seed).normal(size=(n, n))
    return a @ a.T + n * np.eye(n)


def compressed_rows(dense):
    rows, columns = np.nonzero(dense)
    return dense[rows, columns], columns, np.searchsorted(rows, np.arange(len(dense) + 1))


def case_heat_equation_swapping_arguments(jit):
    def evolve(u, unew, alpha, steps):
        n = len(u)
        for t in range(steps):
            for i in range(1, n - 1):
                unew[i] = u[i] + alpha * (u[i - 1] - 2 * u[i] + u[i + 1])
            u, unew = unew, u
        return u

    g, out = jit(evolve), []
    for steps in (25, 40):
        a, b = np.sin(np.linspace(0, 3, 30)), np.zeros(30)
        result = g(a, b, 0.2, steps)
        out.append((result, a, b, result is a, result is b))
    return out


def case_gauss_seidel_with_tolerance(jit):
    def relax(u, f, h, tol=1e-3, max_iter=500):
        ny, nx = u.shape
        for it in range(max_iter):
            err = 0.0
            for i in range(1, ny - 1):
                for j in range(1, nx - 1):
                    old = u[i, j]
                    u[i, j] = 0.25 * (
                        u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - h * h * f[i, j]
                    )
                    err = max(err, abs(u[i, j] - old))
            if err < tol:
                return it + 1, err
        raise RuntimeError(f"no convergence after {max_iter} sweeps")

    u = np.zeros((12, 13))
    u[0] = 1.0
    return [jit(relax)(u, np.ones((12, 13)), 0.1), u]


def case_fdtd(jit):
    def fdtd(ex, ey, hz, source):
        for t in range(len(source)):
            ey[0, :] = source[t]
            ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
            ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
            hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])

    fields = list(np.random.default_rng(1).normal(size=(3, 9, 11)).copy())
    fields = [field.copy() for field in fields]
    return [jit(fdtd)(*fields, np.arange(20.0)), fields]


def case_leapfrog_wave_with_three_buffers(jit):
    def wave(u0, c2, nt):
        prev, cur, nxt = u0.copy(), u0.copy(), np.zeros_like(u0)
        energy = []
        for n in range(nt):
            nxt[1:-1] = 2 * cur[1:-1] - prev[1:-1] + c2 * (cur[2:] - 2 * cur[1:-1] + cur[:-2])
            nxt[0] = nxt[-1] = 0
            prev, cur, nxt = cur, nxt, prev
            if n % 10 == 0:
                energy.append(np.sum(cur**2))
        return cur, np.array(energy)

    return [jit(wave)(np.exp(-(np.linspace(-3, 3, 41) ** 2)), 0.25, 50)]


def case_game_of_life(jit):
    def life(board, generations):
        rows, cols = board.shape
        for _ in range(generations):
            new = np.zeros_like(board)
            for r in range(rows):
                for c in range(cols):
                    n = 0
                    for dr in (-1, 0, 1):
                        for dc in (-1, 0, 1):
                            if dr != 0 or dc != 0:
                                n += board[(r + dr) % rows, (c + dc) % cols]
                    if n == 3 or (board[r, c] and n == 2):
                        new[r, c] = 1
            board = new
        return board

    board = (np.random.default_rng(2).random((10, 12)) < 0.4).astype(np.uint8)
    return [jit(life)(board, 12)]


def case_thomas_algorithm(jit):
    def thomas(a, b, c, d):
        n = len(d)
        cp, dp = np.zeros(n), np.zeros(n)
        cp[0], dp[0] = c[0] / b[0], d[0] / b[0]
        for i in range(1, n):
            m = b[i] - a[i] * cp[i - 1]
            cp[i] = c[i] / m
            dp[i] = (d[i] - a[i] * dp[i - 1]) / m
        x = np.empty(n)
        x[-1] = dp[-1]
        for i in reversed(range(n - 1)):
            x[i] = dp[i] - cp[i] * x[i + 1]
        return x

    g = jit(thomas)
    return [
        g(np.ones(n), np.full(n, 4.0), np.ones(n), np.arange(float(n))) for n in (20, 21, 22, 23, 1)
    ]


def case_back_substitution(jit):
    def solve_upper(U, y):
        n = U.shape[0]
        x = np.zeros_like(y)
        for i in range(n - 1, -1, -1):
            if U[i, i] == 0:
                raise np.linalg.LinAlgError("singular matrix")
            x[i] = (y[i] - U[i, i + 1 :] @ x[i + 1 :]) / U[i, i]
        return x

    return [jit(solve_upper)(np.triu(positive_definite(14)), np.arange(14.0))]


def case_cholesky_by_sums(jit):
    def cholesky(A):
        n = len(A)
        L = np.zeros((n, n))
        for i in range(n):
            for j in range(i + 1):
                s = sum(L[i][k] * L[j][k] for k in range(j))
                if i == j:
                    L[i][j] = math.sqrt(A[i][i] - s)
                else:
                    L[i][j] = (A[i][j] - s) / L[j][j]
        return L

    return [jit(cholesky)(positive_definite(11))]


def case_lu_with_pivoting(jit):
    def lu(A):
        A = A.astype(float)
        n = A.shape[0]
        piv = np.arange(n)
        sign = 1
        for k in range(n - 1):
            p = k + np.argmax(np.abs(A[k:, k]))
            if p != k:
                A[[k, p]] = A[[p, k]]
                piv[k], piv[p] = piv[p], piv[k]
                sign = -sign
            A[k + 1 :, k] /= A[k, k]
            A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
        return A, piv, sign

    return [jit(lu)(np.random.default_rng(3).normal(size=(12, 12)))]


def case_gram_schmidt(jit):
    def qr(A):
        m, n = A.shape
        Q, R = np.zeros((m, n)), np.zeros((n, n))
        for j in range(n):
            v = A[:, j].copy()
            for i in range(j):
                R[i, j] = Q[:, i] @ v
                v -= R[i, j] * Q[:, i]
            R[j, j] = np.sqrt(v @ v)
            Q[:, j] = v / R[j, j]
        return Q, R

    return [jit(qr)(np.random.default_rng(4).normal(size=(15, 10)))]


def case_householder_triangularisation(jit):
    def householder(A):
        R = A.copy()
        m, n = R.shape
        for k in range(n):
            x = R[k:, k]
            v = x.copy()
            v[0] += math.copysign(math.sqrt(np.dot(x, x)), x[0])
            v /= np.sqrt(np.sum(v * v))
            R[k:, k:] -= 2.0 * np.outer(v, v @ R[k:, k:])
        return np.triu(R)

    return [jit(householder)(np.random.default_rng(5).normal(size=(13, 10)))]


def case_jacobi_eigenvalues(jit):
    def eigenvalues(S, eps=1e-10):
        A = S.copy()
        n = A.shape[0]
        while True:
            off = 0
            for p in range(n):
                for q in range(p + 1, n):
                    off += A[p, q] ** 2
            if off < eps:
                break
            for p in range(n - 1):
                for q in range(p + 1, n):
                    if abs(A[p, q]) < 1e-14:
                        continue
                    theta = (A[q, q] - A[p, p]) / (2 * A[p, q])
                    t = (1 if theta >= 0 else -1) / (abs(theta) + math.sqrt(theta * theta + 1))
                    c = 1 / math.sqrt(t * t + 1)
                    s = t * c
                    Ap, Aq = A[:, p].copy(), A[:, q].copy()
                    A[:, p], A[:, q] = c * Ap - s * Aq, s * Ap + c * Aq
                    Ap, Aq = A[p].copy(), A[q].copy()
                    A[p], A[q] = c * Ap - s * Aq, s * Ap + c * Aq
        return np.diag(A).copy()

    return [jit(eigenvalues)(positive_definite(9))]


def case_conjugate_gradient_on_compressed_rows(jit):
    def matvec(data, indices, indptr, x):
        y = np.zeros(len(indptr) - 1)
        for i in range(len(y)):
            for k in range(indptr[i], indptr[i + 1]):
                y[i] += data[k] * x[indices[k]]
        return y

    def cg(A, b, tol=1e-6):
        x = np.zeros_like(b)
        r = b - matvec(*A, x)
        p = r
        rs = r @ r
        for i in range(len(b)):
            Ap = matvec(*A, p)
            alpha = rs / (p @ Ap)
            x += alpha * p
            r = r - alpha * Ap
            rs_new = r @ r
            if np.sqrt(rs_new) < tol:
                break
            p = r + (rs_new / rs) * p
            rs = rs_new
        return x, i

    dense = 4 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    return [jit(cg)(compressed_rows(dense), np.arange(30.0))]


def case_sparse_rows_by_slices(jit):
    def spmv(data, indices, indptr, x):
        y = np.empty(indptr.size - 1, data.dtype)
        for i in range(indptr.size - 1):
            cols = indices[indptr[i] : indptr[i + 1]]
            vals = data[indptr[i] : indptr[i + 1]]
            y[i] = vals @ x[cols]
        return y

    rng = np.random.default_rng(6)
    dense = rng.normal(size=(20, 15)) * (rng.random((20, 15)) < 0.15)
    return [jit(spmv)(*compressed_rows(dense), rng.normal(size=15))]


def case_dense_to_compressed_rows(jit):
    def to_csr(M):
        data, indices, indptr = [], [], [0]
        for row in M:
            for j, v in enumerate(row):
                if v != 0:
                    data.append(v)
                    indices.append(j)
            indptr.append(len(data))
        return np.array(data), np.array(indices, dtype=np.int32), np.array(indptr)

    rng, g = np.random.default_rng(7), jit(to_csr)
    return [g(rng.normal(size=(12, 14)) * (rng.random((12, 14)) < 0.3)), g(np.zeros((12, 14)))]


def case_page_rank_on_edges(jit):
    def pagerank(src, dst, n, d=0.85):
        degree = np.zeros(n, dtype=int)
        for s in src:
            degree[s] += 1
        rank = np.full(n, 1 / n)
        delta, rounds = float("inf"), 0
        while delta > 1e-8:
            new = np.full(n, (1 - d) / n)
            for s, t in zip(src, dst):
                new[t] += d * rank[s] / degree[s]
            delta = np.abs(new - rank).sum()
            rank = new
            rounds += 1
        return rank, rounds

    src, dst = np.random.default_rng(8).integers(0, 10, (2, 40))
    return [jit(pagerank)(src, dst, 10)]


def case_newton_and_bisection(jit):
    def f(x):
        return x**3 - 2 * x - 5

    def roots(lo, hi):
        assert f(lo) * f(hi) < 0, "the root is not bracketed"
        while hi - lo > 1e-3:
            mid = (lo + hi) / 2
            if f(mid) * f(lo) > 0:
                lo = mid
            else:
                hi = mid
        x = lo
        for _ in range(50):
            dx = f(x) / (3 * x * x - 2)
            x -= dx
            if abs(dx) < 1e-9:
                break
        else:
            return None
        return x

    g = jit(roots)
    return [g(np.float64(0), np.float64(4)), *(g(0.0, 3.0 + k) for k in range(5))]


def case_adaptive_step_integrator(jit):
    def integrate(y0, t_end, tol):
        def rhs(y):
            return np.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]])

        t, h, y = 0.0, 0.1, y0
        ts, ys = [t], [y0]
        while t < t_end:
            h = min(h, t_end - t)
            k1 = rhs(y)
            k2 = rhs(y + h * k1)
            err = np.max(np.abs(h / 2 * (k2 - k1)))
            if err <= tol:
                t += h
                y = y + h / 2 * (k1 + k2)
                ts.append(t)
                ys.append(y)
            h *= min(2.0, max(0.2, 0.9 * (tol / (err + 1e-16)) ** 0.5))
        return np.array(ts), np.array(ys)

    return [jit(integrate)(np.array([2.0, 0.0]), 1.5, 1e-2)]


def case_n_body_verlet(jit):
    def accelerations(pos, mass):
        acc = np.zeros_like(pos)
        for i in range(len(pos)):
            for j in range(i + 1, len(pos)):
                d = pos[j] - pos[i]
                inv3 = (d @ d + 0.01) ** -1.5
                acc[i] += mass[j] * inv3 * d
                acc[j] -= mass[i] * inv3 * d
        return acc

    def simulate(pos, vel, mass, dt, steps):
        acc = accelerations(pos, mass)
        for _ in range(steps):
            vel += 0.5 * dt * acc
            pos += dt * vel
            acc = accelerations(pos, mass)
            vel += 0.5 * dt * acc
        return 0.5 * np.sum(mass[:, None] * vel**2)

    pos, vel = (np.random.default_rng(k).normal(size=(10, 3)) for k in (9, 10))
    return [jit(simulate)(pos, vel, np.ones(10), 0.01, 20), pos, vel]
