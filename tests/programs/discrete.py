"""Dynamic programming, searching, sorting, graphs and checksums."""

# These are written as their fields write them, and are not adapted to any compiler or linter.
# ruff: noqa: B905

import math

import numpy as np


def codes(text):
    return np.frombuffer(text.encode(), np.uint8)


def case_edit_distance(jit):
    def levenshtein(a, b):
        m, n = len(a), len(b)
        d = np.zeros((m + 1, n + 1), dtype=np.int64)
        d[:, 0] = np.arange(m + 1)
        d[0, :] = np.arange(n + 1)
        for i in range(1, m + 1):
            for j in range(1, n + 1):
                cost = 0 if a[i - 1] == b[j - 1] else 1
                d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
        return d[m, n]

    return [jit(levenshtein)(codes("the quick brown fox"), codes("a quack brawn box jumps"))]


def case_edit_distance_in_lists(jit):
    def levenshtein(a, b):
        previous = list(range(len(b) + 1))
        for i, x in enumerate(a):
            current = [i + 1]
            for j, y in enumerate(b):
                current.append(min(previous[j + 1] + 1, current[j] + 1, previous[j] + int(x != y)))
            previous = current
        return previous[-1]

    return [jit(levenshtein)(codes("intention and more"), codes("execution or less"))]


def case_longest_common_subsequence(jit):
    def lcs(a, b):
        table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
        for i, x in enumerate(a, 1):
            for j, y in enumerate(b, 1):
                if x == y:
                    table[i, j] = table[i - 1, j - 1] + 1
                else:
                    table[i, j] = max(table[i - 1, j], table[i, j - 1])
        i, j, out = len(a), len(b), []
        while i > 0 and j > 0:
            if a[i - 1] == b[j - 1]:
                out.append(a[i - 1])
                i -= 1
                j -= 1
            elif table[i - 1, j] >= table[i, j - 1]:
                i -= 1
            else:
                j -= 1
        return np.array(out[::-1])

    g = jit(lcs)
    return [g(codes("ACCGGTCGAGTGCG"), codes("GTCGTTCGGAATG")), g(codes("A" * 14), codes("C" * 13))]


def case_local_alignment(jit):
    def smith_waterman(a, b, match=3, mismatch=-3, gap=2):
        H = np.zeros((len(a) + 1, len(b) + 1), int)
        best, where = 0, (0, 0)
        for i in range(1, H.shape[0]):
            for j in range(1, H.shape[1]):
                diagonal = H[i - 1, j - 1] + (match if a[i - 1] == b[j - 1] else mismatch)
                H[i, j] = max(0, diagonal, H[i - 1, j] - gap, H[i, j - 1] - gap)
                if H[i, j] > best:
                    best, where = H[i, j], (i, j)
        return best, where

    g = jit(smith_waterman)
    return [g(codes("GGTTGACTAGGA"), codes("TGTTACGGTAC")), g(codes("A" * 12), codes("C" * 11))]


def case_knapsack(jit):
    def knapsack(weights, values, capacity):
        best = np.zeros(capacity + 1, dtype=values.dtype)
        for w, v in zip(weights, values):
            for c in range(capacity, w - 1, -1):
                if best[c - w] + v > best[c]:
                    best[c] = best[c - w] + v
        return best[-1]

    weights, values = np.random.default_rng(0).integers(1, 20, (2, 15))
    return [jit(knapsack)(weights, values, 50)]


def case_coin_change_in_a_list(jit):
    def fewest(coins, amount):
        dp = [0] + [amount + 1] * amount
        for total in range(1, amount + 1):
            for coin in coins:
                if coin <= total:
                    dp[total] = min(dp[total], dp[total - coin] + 1)
        return dp[amount] if dp[amount] <= amount else -1

    g = jit(fewest)
    return [g(np.array([1, 5, 12]), 64), g(np.array([6, 9, 12]), 64)]


def case_viterbi(jit):
    def viterbi(obs, start, trans, emit):
        T, K = len(obs), len(start)
        score = np.log(start) + np.log(emit[:, obs[0]])
        back = np.zeros((T, K), dtype=np.intp)
        for t in range(1, T):
            candidates = score[:, None] + np.log(trans)
            back[t] = candidates.argmax(axis=0)
            score = candidates.max(axis=0) + np.log(emit[:, obs[t]])
        path = [int(score.argmax())]
        for t in range(T - 1, 0, -1):
            path.append(int(back[t, path[-1]]))
        path.reverse()
        return path, score.max()

    rng = np.random.default_rng(1)
    tables = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3), rng.dirichlet(np.ones(4), 3)
    return [jit(viterbi)(rng.integers(0, 4, 25), *tables)]


def case_time_warping_in_a_band(jit):
    def dtw(x, y, w):
        n, m = len(x), len(y)
        D = np.full((n + 1, m + 1), np.inf)
        D[0, 0] = 0
        for i in range(1, n + 1):
            for j in range(max(1, i - w), min(m, i + w) + 1):
                D[i, j] = (x[i - 1] - y[j - 1]) ** 2 + min(
                    D[i - 1, j], D[i, j - 1], D[i - 1, j - 1]
                )
        return math.sqrt(D[n, m])

    return [jit(dtw)(np.sin(np.arange(30) / 3), np.sin(np.arange(28) / 2.7), 5)]


def case_matrix_chain_order(jit):
    def chain(p):
        n = len(p) - 1
        m = np.zeros((n, n), dtype=np.int64)
        for length in range(2, n + 1):
            for i in range(n - length + 1):
                j = i + length - 1
                m[i, j] = min(
                    m[i, k] + m[k + 1, j] + p[i] * p[k + 1] * p[j + 1] for k in range(i, j)
                )
        return m[0, n - 1]

    return [jit(chain)(np.random.default_rng(2).integers(2, 40, 13))]


def case_floyd_warshall(jit):
    def shortest(dist):
        for k in range(dist.shape[0]):
            dist[:] = np.minimum(dist, dist[:, k : k + 1] + dist[k : k + 1, :])

    dist = np.random.default_rng(3).integers(1, 99, (14, 14))
    return [jit(shortest)(dist), dist]


def case_dijkstra(jit):
    def dijkstra(W, source):
        n = len(W)
        dist = np.full(n, np.inf)
        done = np.zeros(n, bool)
        dist[source] = 0
        for _ in range(n):
            u = None
            for v in range(n):
                if not done[v] and (u is None or dist[v] < dist[u]):
                    u = v
            if dist[u] == np.inf:
                break
            done[u] = True
            for v in range(n):
                if W[u, v] > 0 and dist[u] + W[u, v] < dist[v]:
                    dist[v] = dist[u] + W[u, v]
        return dist

    rng = np.random.default_rng(4)
    return [jit(dijkstra)(rng.random((12, 12)) * (rng.random((12, 12)) < 0.2), 0)]


def case_flood_fill_with_a_stack(jit):
    def label(image):
        h, w = image.shape
        labels = np.zeros((h, w), np.int32)
        count = 0
        for r in range(h):
            for c in range(w):
                if not image[r, c] or labels[r, c]:
                    continue
                count += 1
                stack = [(r, c)]
                while stack:
                    y, x = stack.pop()
                    if 0 <= y < h and 0 <= x < w and image[y, x] and labels[y, x] == 0:
                        labels[y, x] = count
                        stack.extend([(y + 1, x), (y - 1, x), (y, x + 1), (y, x - 1)])
        return labels, count

    return [jit(label)(np.random.default_rng(5).random((11, 13)) < 0.5)]


def case_union_find(jit):
    def components(n, edges):
        parent = np.arange(n)

        def find(x):
            while parent[x] != x:
                parent[x] = parent[parent[x]]
                x = parent[x]
            return x

        groups = n
        for a, b in edges:
            ra, rb = find(a), find(b)
            if ra != rb:
                parent[ra] = rb
                groups -= 1
        return groups, np.array([find(i) for i in range(n)])

    return [jit(components)(20, np.random.default_rng(6).integers(0, 20, (14, 2)))]


def case_binary_search(jit):
    def search(a, target):
        lo, hi = 0, len(a) - 1
        while lo <= hi:
            mid = (lo + hi) // 2
            if a[mid] == target:
                return mid
            elif a[mid] < target:
                lo = mid + 1
            else:
                hi = mid - 1
        return -1

    g, a = jit(search), np.arange(0, 300, 3)
    return [g(a, np.int64(target)) for target in (0, 150, 151, 297, 400)]


def case_heap_sort(jit):
    def sift_down(a, start, end):
        root = start
        while (child := 2 * root + 1) < end:
            if child + 1 < end and a[child] < a[child + 1]:
                child += 1
            if a[root] >= a[child]:
                return
            a[root], a[child] = a[child], a[root]
            root = child

    def heapsort(a):
        n = len(a)
        for start in range(n // 2 - 1, -1, -1):
            sift_down(a, start, n)
        for end in range(n - 1, 0, -1):
            a[0], a[end] = a[end], a[0]
            sift_down(a, 0, end)
        return a

    return [jit(heapsort)(np.random.default_rng(7).normal(size=37))]


def case_insertion_sort(jit):
    def insertion_sort(a):
        a = a.copy()
        for i in range(1, len(a)):
            key, j = a[i], i - 1
            while j >= 0 and a[j] > key:
                a[j + 1] = a[j]
                j -= 1
            a[j + 1] = key
        return a

    return [jit(insertion_sort)(np.random.default_rng(8).integers(0, 50, 25))]


def case_prime_sieve(jit):
    def primes(limit):
        is_prime = np.ones(limit + 1, dtype=bool)
        is_prime[:2] = False
        p = 2
        while p * p <= limit:
            if is_prime[p]:
                is_prime[p * p :: p] = False
            p += 1
        return [n for n in range(limit + 1) if is_prime[n]]

    return [jit(primes)(500)]


def case_collatz_and_gcd(jit):
    def longest(limit):
        best = steps_of_best = 0
        for start in range(1, limit):
            n, steps = start, 0
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                steps += 1
            if steps > steps_of_best:
                best, steps_of_best = start, steps
        a, b = best, steps_of_best
        while b:
            a, b = b, a % b
        return best, steps_of_best, a

    return [jit(longest)(1000), jit(longest)(np.int64(60))]


def case_crc32_bit_by_bit(jit):
    def crc32(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= int(byte)
            for _ in range(8):
                if crc & 1:
                    crc = (crc >> 1) ^ 0xEDB88320
                else:
                    crc >>= 1
        return crc ^ 0xFFFFFFFF

    return [jit(crc32)(codes("The quick brown fox jumps over the lazy dog"))]


def case_crc16_by_table(jit):
    def make_table():
        table = []
        for byte in range(256):
            crc = byte << 8
            for _ in range(8):
                crc = ((crc << 1) ^ 0x1021 if crc & 0x8000 else crc << 1) & 0xFFFF
            table.append(crc)
        return table

    table = make_table()

    def crc16(data, crc=0xFFFF):
        for b in data:
            crc = ((crc << 8) & 0xFFFF) ^ table[(crc >> 8) ^ int(b)]
        return crc

    return [jit(crc16)(codes("123456789 and some more"))]


def case_adler_and_fnv(jit):
    def checksums(data):
        a, b = 1, 0
        h = np.uint32(2166136261)
        for i in range(data.size):
            a = (a + int(data[i])) % 65521
            b = (b + a) % 65521
            h = (h ^ data[i]) * np.uint32(16777619)
        return (b << 16) | a, h

    with np.errstate(over="ignore"):
        return [jit(checksums)(codes("Wikipedia, the free encyclopedia"))]


def case_run_length_encoding(jit):
    def encode(x):
        runs = []
        current, count = x[0], 1
        for value in x[1:]:
            if value == current:
                count += 1
            else:
                runs.append((current, count))
                current, count = value, 1
        runs.append((current, count))
        return runs

    return [jit(encode)(codes("aaabccddddddeffffggh"))]


def case_substring_search(jit):
    def kmp(text, pattern):
        fail = np.zeros(len(pattern), dtype=np.int32)
        k = 0
        for i in range(1, len(pattern)):
            while k and pattern[i] != pattern[k]:
                k = fail[k - 1]
            if pattern[i] == pattern[k]:
                k += 1
            fail[i] = k
        hits, k = [], 0
        for i, ch in enumerate(text):
            while k and ch != pattern[k]:
                k = fail[k - 1]
            if ch == pattern[k]:
                k += 1
            if k == len(pattern):
                hits.append(i - k + 1)
                k = fail[k - 1]
        return np.array(hits)

    return [jit(kmp)(codes("abababcabababcababababcab"), codes("abababcab"))]
